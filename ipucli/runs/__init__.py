"""A run's folder: its config, pictures, metrics and checkpoints, and resuming from them."""
