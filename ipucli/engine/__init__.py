"""Runs a Plan. Only this folder imports TensorFlow, and it prints nothing."""
