"""The training loop, its batching and optimizer, and codelengths: how easily a model learns a feature."""
