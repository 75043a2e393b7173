"""Describe the results of `scan`, `check` and `fix`, for the terminal and for one HTML page."""
