from collections import Counter

import pytest

from tests.fuzzing import trial


@pytest.mark.parametrize(("backend", "first"), [("reference", 0), ("cpu", 1000)])
def test_damaged_files_give_a_result_or_a_darkrun_error(backend, first, tmp_path):
    reached = Counter()
    for seed in range(first, first + 200):
        print("seed", seed)  # The last one shown is the one that failed.
        reached[trial(seed, tmp_path, backend)] += 1
    assert min(reached[stage] for stage in ("nothing", "read", "ran", "detected")) >= 5, reached
