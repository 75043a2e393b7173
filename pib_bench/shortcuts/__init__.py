"""Find shortcuts in a user's table, and test a trained classifier for one."""
