"""Export to ONNX. Importing these modules needs the `onnx` extra."""
