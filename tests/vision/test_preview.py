import io

import numpy as np
from PIL import Image

from darkrun.media.pictures import read_pixels
from tests.models import SCENE, small_detector


def shown(result):
    return np.asarray(Image.open(io.BytesIO(result._repr_png_())))


def test_a_notebook_shows_the_picture_with_its_boxes():
    found = small_detector().detect(SCENE)
    np.testing.assert_array_equal(shown(found), found.plot(SCENE))


def test_without_a_file_the_boxes_are_on_grey():
    found = small_detector().detect(read_pixels(SCENE))
    grey = Image.new("RGB", found.image_size, "lightgrey")
    np.testing.assert_array_equal(shown(found), found.plot(grey))
