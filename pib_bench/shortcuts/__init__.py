"""The computations behind `scan`, `check` and `fix`, which work on a user's own table and classifier.

`scan` finds cues that correlate with a label, `check` tests whether a classifier relies on them, and `fix`
trains a classifier that relies on them less. Each returns a typed result and prints nothing but log messages.

A cue is a simple property of a row, such as containing a word. A shortcut is a cue that correlates with a
label without causing it: a spurious correlation. A shortcut and its label divide the rows into four
partitions: `both`, `neither`, `s_only` (the shortcut without the label) and `t_only` (the label without the
shortcut). The last two are the counterexamples.
"""
