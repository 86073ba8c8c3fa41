"""Usage: video_loop.py CFG DATA WEIGHTS VIDEO OUT.avi. Prints and draws each frame's objects."""

import sys

import cv2
import darknet

cfg, data, weights, source, target = sys.argv[1:]
network, class_names, colors = darknet.load_network(cfg, data, weights, batch_size=1)
size = darknet.network_width(network), darknet.network_height(network)

video = cv2.VideoCapture(source)
writer = cv2.VideoWriter(target, cv2.VideoWriter_fourcc(*"MJPG"), 25, size)
while (frame := video.read()[1]) is not None:
    resized = cv2.resize(frame, size, interpolation=cv2.INTER_LINEAR)
    image = darknet.make_image(*size, 3)
    darknet.copy_image_from_bytes(image, cv2.cvtColor(resized, cv2.COLOR_BGR2RGB).tobytes())
    detections = darknet.detect_image(network, class_names, image, thresh=0.3)
    darknet.free_image(image)
    darknet.print_detections(detections, True)
    writer.write(darknet.draw_boxes(detections, resized, colors))

writer.release()
darknet.free_network_ptr(network)
