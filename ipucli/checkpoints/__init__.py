"""The checkpoint format, and a run's folder."""
