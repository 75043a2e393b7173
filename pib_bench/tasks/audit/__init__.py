"""Check that a task's rows are what they claim to be. Nothing here imports torch."""
