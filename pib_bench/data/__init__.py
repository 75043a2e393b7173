"""A user's own table, with a suspected shortcut, as a task."""
