"""The computation behind `check`: test whether a trained classifier relies on shortcuts.

`check` is the entry point. `predictions` and `classifier` get the predicted labels. `one_shortcut` then tests
one named shortcut, while `search` and `harm` test several, or search all cues. `intervention` confirms
by editing texts that a model relies on a word, and `verdicts` interprets the result.
"""
