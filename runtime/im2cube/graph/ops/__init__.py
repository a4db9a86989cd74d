"""A file for each operator or family: its step class, its ONNX forms, and their error bounds."""
