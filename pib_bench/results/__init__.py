"""What is stored: entries, protocols, and their migrations. Nothing here imports torch."""
