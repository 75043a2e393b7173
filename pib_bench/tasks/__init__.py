"""Tasks and their rows. Nothing here imports torch."""
