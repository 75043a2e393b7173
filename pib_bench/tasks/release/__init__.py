"""What a version of the dataset holds, and how it gets to the Hub."""
