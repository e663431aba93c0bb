"""Writes the completion scripts of bash, zsh and fish from the commands and the option table."""
