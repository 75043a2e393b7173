"""Read a user's own labelled table, and prepare it for training or testing.

The steps, each with its main module:

1. `source` validates the options that say how to read the table and where its suspected shortcut is.
2. `reading` and `splits` read a file, folder, Hub dataset or DataFrame into a `Table` of raw cells.
3. `groups` finds related rows, such as near-duplicates, and `held_out` removes leakage between splits.
4. `label_column` and `observations` normalise the labels, drop unusable rows and mark the shortcut.
5. `folds` assigns the train, validation and test splits, which the code calls folds.

`loading.load_table` runs steps 2 to 4, and `own_rows.load_own` runs steps 2 to 5.

A shortcut is a cue, such as a word, that correlates with a label without causing it. The shortcut and that
positive label divide the rows into four partitions: `both`, `neither`, `s_only` (the shortcut without the
label) and `t_only` (the label without the shortcut). The last two are the counterexamples.
"""
