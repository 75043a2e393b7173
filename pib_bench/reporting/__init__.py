"""Everything that a person reads: terminal text, tables, plots and HTML pages."""
