"""The computation behind `check`: test whether a trained classifier relies on shortcuts.

`check` is the entry point. `predictions` and `classifier` get the predicted labels. `one_shortcut` then tests
one named shortcut, while `search` and `harm` test several, or search all cues. `verdicts` interprets the
result.
"""
