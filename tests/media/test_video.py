import io
import struct
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from darkrun import BackendError, DarkrunWarning, ImageError, OutputError
from darkrun.media import video
from darkrun.media.sources import find, with_frames
from tests.workplace import read_video, scene, serving, write_video


def send_frames(request, count):
    """Motion JPEG, as an IP camera sends it."""
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    request.end_headers()
    for number in range(count):
        scene(number).save(picture := io.BytesIO(), "JPEG")
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {picture.tell()}\r\n\r\n"
        request.wfile.write(head.encode() + picture.getvalue() + b"\r\n")
        time.sleep(0.002)


def test_a_lost_stream_is_opened_again_and_its_numbers_go_on(caplog):
    with (
        serving(lambda request: send_frames(request, 10)) as address,
        closing(video.read_frames(f"{address}/camera")) as frames,
    ):
        frame = next(frame for frame in frames if frame.number >= 25)
    assert frame.live
    assert frame.pixels.shape == (128, 192, 3)
    assert "connecting again" in caplog.text


def test_a_stream_that_stays_away_is_an_error_without_its_password():
    answered = threading.Event()

    def once(request):
        if answered.is_set():
            request.send_error(503)
        else:
            answered.set()
            send_frames(request, 5)

    with serving(once) as address:
        camera = find(address.replace("//", "//me:se@cret@") + "/camera")
        *frames, end = with_frames(camera, reconnect=0.3)
    assert frames[-1].frame == 4
    assert {item.source for item in [*frames, end]} == {f"{address}/camera"}
    assert "did not come back within 0.3 s" in str(end.error)
    assert "cret" not in str(end.error)


def test_a_video_on_a_server_loses_no_frame_and_ends(tmp_path):
    data = Path(write_video(tmp_path / "clip.avi", [scene(n) for n in range(9)])).read_bytes()

    def answer(request):
        request.send_response(200)
        request.send_header("Content-Length", str(len(data)))
        request.end_headers()
        request.wfile.write(data)

    with serving(answer) as address:
        assert [frame.number for frame in video.read_frames(f"{address}/clip.avi")] == [*range(9)]


class Camera:
    """Gives a frame each time that it is released to."""

    def __init__(self, connected=True):
        self.connected, self.taken = connected, 0
        self.shutter, self.waiting = threading.Semaphore(1), threading.Semaphore(0)

    def grab(self):
        self.waiting.release()
        self.taken += 1
        return self.shutter.acquire(timeout=60)

    def retrieve(self):
        return True, np.full((4, 6, 3), (self.taken - 1, 0, 255), np.uint8)

    def isOpened(self):
        return self.connected

    def get(self, _):
        return 0

    def release(self):
        self.connected = False


def test_a_slow_reader_gets_a_cameras_newest_frame(monkeypatch):
    camera = Camera()
    monkeypatch.setattr(video.opencv(), "VideoCapture", {3: camera}.get)
    frames = video.read_frames("3")
    assert next(frames).number == 0
    camera.shutter.release(7)
    for _ in range(9):
        assert camera.waiting.acquire(timeout=60)
    frame = next(frames)
    assert (frame.number, frame.pixels[0, 0].tolist()) == (7, [255, 0, 7])
    threading.Timer(0.05, camera.shutter.release).start()
    frames.close()


def test_an_absent_camera_is_an_error(monkeypatch):
    monkeypatch.setattr(video.opencv(), "VideoCapture", lambda _: Camera(connected=False))
    with pytest.raises(ImageError, match="3: this camera gives no picture"):
        next(video.read_frames("3"))


def test_a_video_cut_short_gives_its_frames_and_a_warning(tmp_path):
    noise = [scene(0).effect_spread(n + 20) for n in range(30)]
    path = Path(write_video(tmp_path / "clip.avi", noise))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(DarkrunWarning, match="of the 30 frames"):
        assert 0 < len(list(video.read_frames(str(path)))) < 30


@pytest.mark.parametrize("suffix", video.WRITTEN_SUFFIXES)
@pytest.mark.parametrize("rate", [30000 / 1001, 120000 / 1001, 25 / 60])
def test_written_video_keeps_its_rate_and_its_odd_sides(suffix, rate, tmp_path):
    path, pixels = tmp_path / f"видео{suffix}", np.asarray(scene(0, (191, 127)))
    with video.writing_video(path, path, rate, pixels) as writer:
        for _ in range(12):
            writer.write(pixels)
        writer.write(np.asarray(scene(0, (96, 64))))
    frames, read_rate = read_video(path)
    assert [frame.shape for frame in frames] == [(128, 192, 3)] * 13
    assert read_rate == pytest.approx(rate, rel=2e-3)
    assert np.abs(frames[0][:127, :191] - pixels.astype(float)).mean() < 4


def test_a_video_that_lost_frames_in_writing_is_an_error(tmp_path):
    pixels = np.asarray(scene(0))

    def write():
        with video.writing_video(tmp_path / "draft.mp4", "out.mp4", 10, pixels) as writer:
            writer.write(pixels)
            writer.close()
            writer.write(pixels)

    with pytest.raises(OutputError, match=r"out\.mp4: the video could not be written whole"):
        write()


def test_a_server_without_opencvs_libraries_is_told_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(BackendError, match="libgl1"):
        video.opencv()


def test_a_video_from_a_phone_held_upright_is_turned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = bytearray(Path(write_video("clip.mp4", [scene(0)])).read_bytes())
    matrix = data.index(b"tkhd") + 44
    struct.pack_into(">5i", data, matrix, 0, 1 << 16, 0, -1 << 16, 0)  # A quarter turn clockwise.
    Path("clip.mp4").write_bytes(data)
    (frame,) = video.read_frames("clip.mp4")
    assert np.abs(frame.pixels - np.rot90(np.asarray(scene(0), float), -1)).mean() < 4
