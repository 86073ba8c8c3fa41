"""From pictures to answers: reading, fitting, decoding, NMS, tiling, drawing and accuracy."""
