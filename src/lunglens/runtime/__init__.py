"""Running a model folder on ONNX Runtime."""
