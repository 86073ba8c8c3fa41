import pytest
from click.testing import CliRunner
from PIL import Image

import darkrun
from darkrun.cli import main
from scripts.models.shapes.scenes import draw_scene


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw_scene(20).picture.save("photo.png")
    return tmp_path / "photo.png"


def explain(words):
    return CliRunner().invoke(main, ["explain", "shapes-xnor", *words.split()])


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--class 4 --detection 1 --layer 1", {"class_": "cross", "detection": 1, "layer": 1}),
        ("--method gradient --letterbox", {"method": "gradient", "letterbox": True}),
        ("--method features --layer 2", {"method": "features", "layer": 2}),
    ],
)
def test_it_writes_what_the_library_gives(photo, flags, options):
    result = explain(f"photo.png --size 192 --output new/why.png {flags}")
    expected = darkrun.load("shapes-xnor", size=192).explain(photo, **options)
    assert (result.exit_code, result.stdout) == (0, f"wrote new/why.png: {expected}\n")
    with Image.open("new/why.png") as written:
        assert written.tobytes() == expected.image.tobytes()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("photo.png", 2, "Missing option '--output'"),
        ("photo.png --output why.txt", 1, "why.txt: its suffix names no format"),
        ("photo.png --output ./photo.png", 1, "it is an input"),
        ("absent.png --output why.png", 1, "absent.png: the file does not exist"),
        ("photo.png --output why.png --threshold 1", 1, "lower the threshold"),
    ],
)
def test_a_refusal_writes_nothing(photo, words, code, message):
    before = photo.read_bytes()
    result = explain(words)
    assert result.exit_code == code
    assert message in result.stderr
    assert list(photo.parent.iterdir()) == [photo]
    assert photo.read_bytes() == before
