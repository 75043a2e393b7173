"""Plumbing that knows nothing of the benchmark: files, hashes, processes and the terminal."""
