"""Near-duplicate removal with MinHash LSH."""
