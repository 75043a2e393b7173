"""Present one entry: its tables, printed summary, charts and HTML report. Nothing here imports torch."""
