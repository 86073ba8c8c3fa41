"""scripts/demo, run in this Python in place of the environment that it would make."""

import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

from scripts.models.shapes.model import NAMES

ROOT = Path(__file__).parents[2]


@pytest.fixture
def demo(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setattr("environment.prepare", lambda name: Path(sys.executable))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["demo", *map(str, arguments)])
        runpy.run_path(str(ROOT / "scripts" / "demo"), run_name="__main__")
        return capfd.readouterr()

    return run


def test_with_no_arguments_it_detects_in_the_bundled_scene(demo):
    Path("demo.png").write_text("from the run before")
    printed = demo().out
    assert "19 layers (5 XNOR)" in printed
    assert "7 detections" in printed
    assert all(f"  {name} " in printed for name in NAMES)
    with Image.open("demo.png") as written:
        assert written.size == (576, 384)


def test_a_model_without_weights_makes_a_trial_run(demo):
    Image.new("RGB", (40, 30)).save("a photo.png")
    Path("my.cfg").write_text("[net]\nwidth=8\nheight=6\nchannels=3\n[convolutional]\nfilters=2\n")
    printed = demo("my.cfg", "a photo.png")
    assert "trial run" in printed.err
    assert "1x2x6x8" in printed.out
    assert not Path("demo.png").exists()


def test_it_fails_as_darkrun_does(demo, capfd):
    with pytest.raises(SystemExit, match="1"):
        demo("absent.cfg")
    assert "error: absent.cfg: " in capfd.readouterr().err
