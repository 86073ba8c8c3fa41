"""Stand-ins for other programs: ``dnn`` for ``cv2.dnn``, and ``darknet`` for ``darknet.py``."""
