"""Exports, the code that runs them, ONNX and overlays."""
