import json
import resource
import signal
from pathlib import Path

import pytest

import darkrun
from darkrun.jobs import Job
from tests.workplace import (
    MODEL,
    feed,
    files_in,
    json_lines,
    read_video,
    run,
    scene,
    start,
    write_photos,
    write_video,
)


def interrupt(job, after):
    def count(done, total):
        if done == after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(on_progress=count, on_error=lambda error: None)


def sources_in(path):
    return [Path(record["source"]).name for record in json_lines(Path(path).read_text())]


@pytest.mark.parametrize(
    ("ending", "name"),
    [(signal.SIGKILL, "r.jsonl"), (signal.SIGKILL, "r.json"), (signal.SIGINT, "r.csv")],
)
def test_a_killed_job_resumes_with_nothing_lost_and_nothing_twice(ending, name):
    paths = write_photos(12)
    Path(paths[2]).write_text("no picture")
    run("infer", MODEL, "photos", "--save", f"whole/{name}")
    words = ["infer", MODEL, "-", "--json", "--save", name, "--labels", "labels"]
    with start(*words) as process:
        feed(process, paths[:7])
        process.send_signal(ending)
        process.wait()
    assert not Path(name).exists()

    result = run(*words, "--resume", input="\n".join(paths))
    assert [record["source"] for record in json_lines(result.stdout)] == [paths[2], *paths[7:]]
    assert result.stderr.endswith("; 6 done before; 1 unreadable\n")
    assert Path(name).read_bytes() == Path("whole", name).read_bytes()
    assert len(files_in("labels")) == 11
    assert not Path(f"{name}.partial").exists()


def test_a_full_disk_is_one_line_and_can_be_resumed():
    write_photos(20)
    run("infer", MODEL, "photos", "--save", "whole.csv")

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    with start("infer", MODEL, "photos", "--save", "r.csv", preexec_fn=fill_disk) as process:
        (error,) = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert error.startswith("error: r.csv.partial: cannot be written")
    assert "done before" in run("infer", MODEL, "photos", "--save", "r.csv", "--resume").stderr
    assert Path("r.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_a_journal_cut_anywhere_or_holed_resumes_alike(shapes):
    write_photos(6)
    Job(shapes, "photos", save="whole.jsonl").run()
    interrupt(Job(shapes, "photos", save="r.jsonl"), after=6)
    data = Path("r.jsonl.partial").read_bytes()
    start = data.index(b"\n") + 1
    cuts = [data[:end] for end in (*range(start, len(data), 199), len(data) - 1, len(data))]
    for damaged in [*cuts, data[: start + 500] + bytes(300) + data[start + 800 :]]:
        Path("r.jsonl.partial").write_bytes(damaged)
        Job(shapes, "photos", save="r.jsonl", resume=True).run()
        assert Path("r.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()


def test_resuming_again_and_again_by_other_spellings_of_the_folder(shapes, tmp_path):
    write_photos(8)
    for after, folder in [(2, "photos"), (5, "./photos/"), (6, tmp_path / "photos")]:
        interrupt(Job(shapes, folder, save="r.jsonl", resume=True), after)
    counts = Job(shapes, "photos", save="r.jsonl", resume=True).run()
    assert (counts.resumed, counts.pictures) == (6, 2)
    assert sources_in("r.jsonl") == files_in("photos")


def test_mended_new_and_vanished_pictures_all_have_their_result(shapes):
    paths = write_photos(5)
    Path(paths[1]).write_text("no picture")
    interrupt(Job(shapes, "photos", save="r.jsonl"), after=3)
    Path(paths[0]).rename(paths[1])
    scene(0).save("photos/001b.jpg")
    assert Job(shapes, "photos", save="r.jsonl", resume=True).run().resumed == 1
    assert sources_in("r.jsonl") == [f"00{n}.jpg" for n in (0, 1, "1b", 2, 3, 4)]
    assert "error" not in Path("r.jsonl").read_text()


def test_finished_json_lines_take_up_new_pictures(shapes, caplog):
    write_photos(5)
    Job(shapes, "photos", save="r.jsonl").run()
    write_photos(7)
    assert Job(shapes, "photos", save="r.jsonl", resume=True).run().pictures == 2
    assert sources_in("r.jsonl") == files_in("photos")
    assert "keeping its results" in caplog.text


def test_a_finished_csv_is_made_again(shapes, caplog):
    write_photos(5)
    Job(shapes, "photos", save="r.csv").run()
    before = Path("r.csv").read_bytes()
    Job(shapes, "photos", save="r.csv", resume=True).run()
    assert Path("r.csv").read_bytes() == before
    assert "r.csv was finished" in caplog.text


def test_a_video_that_was_cut_short_is_written_again_and_a_whole_one_is_not(shapes):
    clips = [write_video(name, [scene(n) for n in range(6)]) for name in ("a.mp4", "b.mp4")]
    options = {"save": "r.jsonl", "output": "out", "resume": True}
    interrupt(Job(shapes, clips, **options), after=9)
    assert files_in("out") == ["a.mp4"]
    Path("out/.darkrun-0123.mp4").touch()
    written = Path("out/a.mp4").stat().st_mtime_ns
    assert Job(shapes, clips, **options).run().frames == 3
    assert files_in("out") == clips
    assert (Path("out/a.mp4").stat().st_mtime_ns, len(read_video("out/b.mp4")[0])) == (written, 6)
    assert [record["frame"] for record in json_lines(Path("r.jsonl").read_text())] == [
        *range(6)
    ] * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "it holds an unfinished job; finish it with --resume"),
        ({"resume": True, "threshold": 0.5}, r"another threshold \(0.25\)"),
        ({"resume": True, "labels": "labels"}, "another labels"),
        ({"resume": True, "weights": "random"}, "another weights"),
    ],
)
def test_an_unfinished_job_is_neither_dropped_nor_mixed_with_another(change, message, shapes):
    write_photos(3)
    interrupt(Job(shapes, "photos", save="r.csv"), after=2)
    before, options = Path("r.csv.partial").read_bytes(), dict(change)
    if options.pop("weights", None):
        shapes = darkrun.load(MODEL, darkrun.random_weights(shapes.graph))
    with pytest.raises(darkrun.OutputError, match=message):
        Job(shapes, "photos", save="r.csv", **options).run()
    assert Path("r.csv.partial").read_bytes() == before
    assert Job(shapes, "photos", save="r.csv", overwrite=True).run().pictures == 3


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("r.jsonl.partial", {"darkrun_journal": 2}, "version 2, not 1"),
        ("r.jsonl.partial", {"mine": 1}, "not the journal of a darkrun job"),
        ("r.jsonl", {"mine": 1}, r"r\.jsonl:1: this is not a result of darkrun's"),
    ],
)
def test_a_foreign_file_is_not_resumed(name, line, message, shapes):
    Path(name).write_text(json.dumps(line) + "\n")
    with pytest.raises(darkrun.OutputError, match=message):
        Job(shapes, "photos", save="r.jsonl", resume=True).run()
    assert (files_in(), json.loads(Path(name).read_text())) == ([name], line)


def test_a_journal_of_version_1_is_finished(shapes):
    """Users have these on disk, so the text must never be brought up to date."""
    first, _ = write_photos(2)
    Path("r.jsonl.partial").write_text(
        '{"darkrun_journal": 1, "settings": {"weights": "b50ee38e", "cfg": "7c79758de13e", '
        '"names": "c204c1a9fd24", "size": "192x128", "top": 5, "threshold": 0.25, "nms": 0.45, '
        '"letterbox": null, "classes": null, "best_class": false, "agnostic": false, '
        '"max_detections": null, "tile": false, "every": 1, '
        '"output": null, "labels": null, "crops": null}}\n'
        '{"source": "photos/000.jpg", "width": 192, "height": 128, "detections": [{"class_id": 0, '
        '"name": "circle", "confidence": 0.5, "xyxy": [48.0, 32.0, 144.0, 96.0], '
        f'"xywhn": [0.5, 0.5, 0.5, 0.5]}}], "path": {json.dumps(str(Path(first).absolute()))}}}\n'
    )
    counts = Job(shapes, "photos", save="r.jsonl", resume=True).run()
    assert (counts.resumed, counts.pictures) == (1, 1)
    kept, new = json_lines(Path("r.jsonl").read_text())
    assert [found["confidence"] for found in kept["detections"]] == [0.5]
    assert Path(new["source"]).name == "001.jpg"
