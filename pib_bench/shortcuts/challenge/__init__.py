"""Challenge sets: further test rows, with whatever labels and partitions they hold."""
