"""Results as a person reads them: terminal text, tables, plots and HTML pages.

A `describe_*` function turns a typed result into the blocks of `document`. `terminal`, `html` and `export`
render those blocks, and `charts` and `plotting` draw figures. Verdicts and significance tests belong to the
lower layers, and this one words and formats them.
"""
