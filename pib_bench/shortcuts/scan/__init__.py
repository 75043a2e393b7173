"""`scan`: find the cues in a table that go with a label."""
