"""The computation behind `scan`: find the cues in a table, such as words, that correlate with a label.

`sample` holds the rows, `cues` lists the cues to test, `ranking` tests them, and `scan` puts those steps
together.
"""
