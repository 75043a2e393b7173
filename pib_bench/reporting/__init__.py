"""Everything that a person reads: terminal text, tables, plots and HTML pages.

A `describe_*` function turns a typed result into the blocks of `document`. `terminal`, `html` and `export`
render those blocks, and `charts` and `plotting` draw figures. Verdicts, thresholds and tests belong to the
lower layers: this one only words and formats them.
"""
