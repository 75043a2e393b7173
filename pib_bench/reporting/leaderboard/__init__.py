"""Present the leaderboard and comparisons of entries, for the terminal, the website and LaTeX."""
