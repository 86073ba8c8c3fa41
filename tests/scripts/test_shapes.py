import json

import numpy as np
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import darkrun
from darkrun.cli import main
from scripts.models.shapes.model import NAMES, shapes_xnor
from scripts.models.shapes.scenes import FIRST_TRAINING_SEED, HELD_OUT, draw_scene, write_scenes


def test_the_model_works_by_its_name_and_is_small():
    network = darkrun.load("shapes-xnor")
    assert network.graph == shapes_xnor()
    assert network.names == list(NAMES)
    assert network.weights.path.stat().st_size < 1_000_000


def test_map_on_scenes_that_it_was_not_trained_on(tmp_path):
    assert len(HELD_OUT) == 200
    assert max(HELD_OUT) < FIRST_TRAINING_SEED
    write_scenes(tmp_path, HELD_OUT)
    result = CliRunner().invoke(main, ["eval", "shapes-xnor", str(tmp_path), "--json"])
    assert json.loads(result.stdout)["map"] >= 0.99


def test_a_seed_always_draws_the_same_scene():
    first, again, other = map(draw_scene, (3, 3, 4))
    assert first.picture == again.picture != other.picture
    assert_array_equal(first.labels, again.labels)


def test_every_shape_lies_within_its_scene():
    labels = np.concatenate([draw_scene(seed).labels for seed in range(20)])
    assert (np.abs(labels[:, 1:3] - 0.5) + labels[:, 3:] / 2 <= 0.5).all()
    assert set(labels[:, 0]) == set(range(len(NAMES)))
