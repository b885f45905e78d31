"""One module for each step of a build: what its tasks are, and what each does."""
