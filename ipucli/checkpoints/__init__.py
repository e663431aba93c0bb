"""The checkpoint format, and finding, inspecting and loading a checkpoint."""
