"""Finds the main text of an HTML page."""
