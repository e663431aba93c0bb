"""The optimizers' names and parameters. Their arithmetic is in the engine."""
