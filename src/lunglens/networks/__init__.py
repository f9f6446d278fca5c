"""The torch modules and their export to ONNX."""
