"""Plan the runs, keep the finished ones, and hand the rest to workers."""
