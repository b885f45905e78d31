"""Turns users' files into records."""
