"""Write a model for other programs: as an ONNX graph that is checked against it, or as bare weights."""
