"""Run two ordinary cv2.dnn scripts on OpenCV 4 and, with one import changed, on darkrun.

    python -m venv cv4 && cv4/bin/pip install "opencv-python<5"
    python scripts/benchmarks/opencv4.py cv4/bin/python model.cfg model.weights photo.jpg

The pictures become a video. Prints each script's frames a second on both, and how far the boxes
are apart. A frame's time includes decoding the video, resizing, NMS and printing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

import darkrun

SCRIPTS = Path(__file__).resolve().parents[2] / "tests" / "compat" / "scripts"
IMPORTS = "from cv2 import dnn", "from darkrun.compat import dnn"
FRAME_SIZE = 640, 480
WARM_UP = 5  # Frames that are not timed.

Boxes = list[list[float]]  # Class, confidence, left, top, width, height.


def write_video(pictures: list[str], frames: int, path: Path) -> None:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, FRAME_SIZE)
    for picture in islice(cycle(pictures), WARM_UP + frames):
        writer.write(cv2.resize(cv2.imread(picture), FRAME_SIZE))
    writer.release()


def run(python: str, code: str, arguments: list[str]) -> tuple[float, list[Boxes]]:
    """The frames a second, and each frame's boxes."""
    with subprocess.Popen([python, "-c", code, *arguments], stdout=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    if process.returncode:
        sys.exit(f"the script failed under {python}")
    rate = (len(lines) - WARM_UP) / (lines[-1][0] - lines[WARM_UP - 1][0])
    return rate, [json.loads(line) for _, line in lines]


def agreement(theirs: list[Boxes], ours: list[Boxes]) -> str:
    gaps, total = [], sum(map(len, theirs))
    for frame, rivals in zip(theirs, ours, strict=True):
        for box in frame:
            apart = [np.abs(np.subtract(box, rival)) for rival in rivals if rival[0] == box[0]]
            gaps += [gap for gap in apart if gap[2:].max() <= 1][:1]
    return (
        f"{len(gaps)} of {total} boxes within a pixel, {sum(map(len, ours)) - len(gaps)} others, "
        f"confidence within {max((gap[1] for gap in gaps), default=0):.4f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("python", help="a Python that has opencv-python 4")
    parser.add_argument("cfg")
    parser.add_argument("weights")
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3, help="the best of these counts")
    options = parser.parse_args()
    size = darkrun.read_cfg(options.cfg).input_shape.w
    with tempfile.TemporaryDirectory() as folder:
        write_video(options.pictures, options.frames, video := Path(folder, "clip.avi"))
        arguments = [options.cfg, options.weights, str(video), str(size)]
        for name in "read_net.py", "detection_model.py":
            code = (SCRIPTS / name).read_text(encoding="utf-8")
            sides = (options.python, code), (sys.executable, code.replace(*IMPORTS))
            rounds = [[run(*side, arguments) for side in sides] for _ in range(options.rounds)]
            (before, theirs), (after, ours) = map(max, zip(*rounds, strict=True))
            print(f"{name} at {size}x{size}: OpenCV 4 {before:.1f}, darkrun {after:.1f} frames/s")
            print(f"    {agreement(theirs, ours)}")


if __name__ == "__main__":
    main()
