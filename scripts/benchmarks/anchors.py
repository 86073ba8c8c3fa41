"""Time ``darkrun anchors`` on 100,000 boxes: python -m scripts.benchmarks.anchors"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image


@click.command(help=__doc__)
@click.option("--boxes", default=100_000, show_default=True)
@click.option("--per-picture", default=7, show_default=True, help="COCO has about seven.")
def main(boxes, per_picture):
    rng, picture = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "PNG")
    sizes = np.exp(rng.normal(-2.2, 0.7, (boxes, 1)) + rng.normal(0, 0.3, (boxes, 2))).clip(0.01, 1)
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, boxes, per_picture):
            lines = (f"0 0.5 0.5 {w:.6f} {h:.6f}\n" for w, h in sizes[start : start + per_picture])
            Path(folder, f"{start}.txt").write_text("".join(lines))
            Path(folder, f"{start}.png").write_bytes(picture.getvalue())
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "darkrun", "anchors", "yolov4", folder], check=True)
        click.echo(f"\n{time.perf_counter() - began:.2f} s for the whole command; the target is 5")


if __name__ == "__main__":
    main()
