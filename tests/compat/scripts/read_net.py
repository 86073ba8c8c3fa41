"""Usage: read_net.py CFG WEIGHTS VIDEO SIZE. Prints each frame's boxes as JSON."""

import json
import sys

import cv2
import numpy as np
from cv2 import dnn

cfg, weights, source, size = sys.argv[1:]
net = dnn.readNet(weights, cfg)
net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
net.setPreferableTarget(dnn.DNN_TARGET_CPU)
layer_names = net.getLayerNames()
output_layers = [layer_names[i - 1] for i in net.getUnconnectedOutLayers()]

video = cv2.VideoCapture(source)
while (frame := video.read()[1]) is not None:
    height, width = frame.shape[:2]
    net.setInput(dnn.blobFromImage(frame, 1 / 255, (int(size), int(size)), swapRB=True, crop=False))
    rows = np.vstack(net.forward(output_layers))

    boxes, confidences, class_ids = [], [], []
    for row in rows[rows[:, 4] > 0.1]:
        class_id = int(np.argmax(row[5:]))
        x, y, w, h = row[:4] * [width, height, width, height]
        boxes.append([int(x - w / 2), int(y - h / 2), int(w), int(h)])
        confidences.append(float(row[5 + class_id]))
        class_ids.append(class_id)

    kept = dnn.NMSBoxes(boxes, confidences, 0.1, 0.4)
    print(json.dumps([[class_ids[i], confidences[i], *boxes[i]] for i in kept]), flush=True)
