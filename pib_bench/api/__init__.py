"""The public functions. Each resolves its options, calls a job, saves the result and prints it."""
