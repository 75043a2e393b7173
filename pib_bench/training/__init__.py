"""The training loop with its batching and optimizer, and the codelengths that measure what a model learns."""
