"""Usage: detection_model.py CFG WEIGHTS VIDEO SIZE. Prints each frame's boxes as JSON."""

import json
import sys

import cv2
from cv2 import dnn

cfg, weights, source, size = sys.argv[1:]
model = dnn.DetectionModel(dnn.readNetFromDarknet(cfg, weights))
model.setInputParams(size=(int(size), int(size)), scale=1 / 255, swapRB=True)

video = cv2.VideoCapture(source)
while (frame := video.read()[1]) is not None:
    found = []
    for class_id, score, box in zip(*model.detect(frame, 0.25, 0.45), strict=True):
        cv2.rectangle(frame, box, (0, 255, 0), 2)
        found.append([int(class_id), float(score), *box.tolist()])
    print(json.dumps(found), flush=True)
