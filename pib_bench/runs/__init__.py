"""The kinds of run, their plan, and the figures that follow from them.

Validation and reports use this package without torch, so a kind imports that only where it measures.
"""
