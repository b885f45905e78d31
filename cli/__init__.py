"""Argument parsing and terminal output. Heavy imports wait until a command runs."""
