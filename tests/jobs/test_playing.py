"""What a user sees: the video in a browser, and the window of --show."""

import shutil
import subprocess
from pathlib import Path

import pytest

from darkrun.jobs import Job
from tests.browser import chromium, visit
from tests.footage import write_clip
from tests.workplace import MODEL, scene, start

PLAY_TO_THE_END = """
    const [video, done] = [document.querySelector("video"), arguments[1]];
    video.onerror = () => done(video.error.message);
    video.onended = () => done([video.videoWidth, video.webkitAudioDecodedByteCount > 0,
                                Math.round(video.duration * 5) / 5]);
    video.src = arguments[0];
"""


def test_each_format_plays_in_chromium_with_its_sound(shapes):
    clip = write_clip("in.mp4", [scene(n) for n in range(12)], sound=True)
    Path("page.html").write_text("<video muted autoplay></video>")
    with chromium() as browser:
        visit(browser, Path("page.html"))
        for name in ("a.mp4", "a.mov", "a.mkv", "a.webm"):
            Job(shapes, clip, output=name, every=5).run()
            assert browser.execute_async_script(PLAY_TO_THE_END, name) == [192, True, 1.2], name


def test_a_real_window_opens_beside_pyav():
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb on PATH")
    clip, words = write_clip("in.mp4", [scene(0)] * 5), ["Xvfb", "-displayfd", "1", "-noreset"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as screen:
        display = {"DISPLAY": f":{screen.stdout.readline().strip()}"}
        process = start("infer", MODEL, clip, "--show", "--output", "a.mp4", env=display)
        try:
            assert "5 frames" in process.communicate(timeout=120)[1]
            assert process.returncode == 0
        finally:
            process.kill()
            screen.terminate()
