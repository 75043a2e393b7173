"""The public functions. Each checks its options and calls a job. Most then save or print the result."""
