"""The situations in data/reports, through the command."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from darkrun.cli import main

REPORTS = Path(__file__).parent / "data" / "reports"
CASES = {c["id"]: c for c in json.loads((REPORTS / "index.json").read_bytes())["cases"]}

# The index's must_state, in darkrun's words.
MESSAGES = {
    "duplicate-key": r"model\.cfg:7: width is set on lines 4 and 7: 96 is used",
    "wrong-filters": r"model\.cfg:49: filters is 255, .* line 55 needs 24 = 3 x \(3 \+ 5\)",
    "size-not-multiple": r"model\.cfg:68: .* 8x8 .* 7x7 .* multiple of 32: use 96x96 or 128x128",
    "data-as-cfg": r"project\.data: there is no \[net\] section: it looks like a \.data file",
    "html-weights": r"model\.weights: this is an HTML page, not weights; download it again",
    "lfs-pointer": r"model\.weights: this is a Git LFS pointer.* git lfs pull",
    "truncated-weights": r"model\.weights: it has 20781 bytes .* needs 32052, .* ends in layer 4",
    "weights-for-other-classes": r"model\.weights: it has 78252 bytes .* 32052; .* classes=80",
    "nan-weights": r"model\.weights: layer 2 holds NaN",
    "names-mismatch": r"model\.names: there are 5 names for 3 classes",
}


def cases(*outcomes):
    return [name for name, case in CASES.items() if case["expect"] in outcomes]


def infer(files, *flags):
    cfg, weights, names, image = (
        str(REPORTS / files[k]) for k in ("cfg", "weights", "names", "image")
    )
    arguments = ["infer", cfg, image, "--weights", weights, "--names", names, "--json", *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def assert_says(result, name):
    (line,) = result.stderr.splitlines()
    assert re.search(MESSAGES[name], line)


def test_every_case_is_covered():
    assert len(cases("same_as", "warning", "error")) == 20
    assert set(cases("warning", "error")) == set(MESSAGES)


@pytest.mark.parametrize("name", [name for name in CASES if "reference_boxes" in CASES[name]])
def test_an_unusual_file_gives_the_boxes_that_darknet_finds_for_a_clean_one(name):
    case = CASES[name]
    result = infer(case["files"])
    assert result.exit_code == 0
    assert ("warning" in result.stderr) == (case["expect"] == "warning")
    found = json.loads(result.stdout)["detections"]
    names = (REPORTS / "clean/model.names").read_text().splitlines()
    assert [box["name"] for box in found] == [names[box["class_id"]] for box in found]
    fields = ("class_id", "confidence", "center_x", "center_y", "width", "height")
    expected = [[box[field] for field in fields] for box in case["reference_boxes"]]
    got = [[box["class_id"], box["confidence"], *box["xywhn"]] for box in found]
    np.testing.assert_allclose(got, expected, rtol=0, atol=case.get("tolerance", 0.002))


@pytest.mark.parametrize("name", cases("warning"))
def test_a_doubt_is_a_warning_and_with_strict_an_error(name):
    result = infer(CASES[name]["files"])
    assert result.exit_code == 0
    assert json.loads(result.stdout)["detections"]
    assert re.search(f"(?m)^warning: .*{MESSAGES[name]}", result.stderr)
    strict = infer(CASES[name]["files"], "--strict")
    assert (strict.exit_code, strict.stdout) == (1, "")
    assert_says(strict, name)


@pytest.mark.parametrize("name", cases("error"))
def test_a_broken_file_is_refused_in_one_line(name):
    result = infer(CASES[name]["files"])
    assert (result.exit_code, result.stdout) == (1, "")
    assert_says(result, name)
