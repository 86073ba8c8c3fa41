"""``python -m darkrun``."""

from darkrun.cli import main

if __name__ == "__main__":
    main(prog_name="darkrun")
