"""What this machine has installed, found without importing it."""
