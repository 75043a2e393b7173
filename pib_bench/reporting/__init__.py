"""An entry as a page, figures and tables."""
