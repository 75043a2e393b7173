"""Challenge sets: extra test tables, such as HANS or counterfactual edits, that are scored separately.

Unlike the main table, a challenge set may have only one label, or have the shortcut in every row.
"""
