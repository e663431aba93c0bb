"""Launchers, and the processes that they start."""
