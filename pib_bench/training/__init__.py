"""The one training loop, and its batching."""
