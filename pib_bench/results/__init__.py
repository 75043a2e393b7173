"""The entry, and every figure that follows from its runs. Nothing here imports torch."""
