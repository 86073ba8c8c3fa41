"""Stand-ins for other programs: ``cv2.dnn``, ``darknet.py`` and Darknet's own command."""
