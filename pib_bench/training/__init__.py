"""The one training loop, its batching, and the codes that measure what it learns."""
