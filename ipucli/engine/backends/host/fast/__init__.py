"""What exists only for speed on a CPU. A run computes the same without it."""
