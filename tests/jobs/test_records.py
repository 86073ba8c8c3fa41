import json

import numpy as np

from darkrun.jobs.records import result_record
from darkrun.vision.results import Detections


def test_a_box_of_infinite_size_is_still_json():
    box, score = np.float32([[0.5, 0.5, np.inf, 0.5]]), np.float32([0.5])
    found = Detections(box, score, np.array([0]), np.array(["a"]), (20, 8), "p.jpg", frame=0)
    record = json.loads(json.dumps(result_record(found), allow_nan=False))
    assert (record["frame"], record["detections"][0]["xyxy"]) == (0, [0, 2, 20, 6])
