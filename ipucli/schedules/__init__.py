"""Learning rates as pure functions of the update count."""
