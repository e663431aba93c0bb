"""A graph as an ONNX model, and its run in onnxruntime. Nothing here loads TensorFlow."""
