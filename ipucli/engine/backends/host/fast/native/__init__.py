"""Kernels in C for what TensorFlow computes slowly on a CPU, and the layers that use them."""
