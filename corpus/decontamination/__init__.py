"""Removes benchmark text from documents."""
