"""Every interval and test. Those over rows take the groups of rows that are related."""
