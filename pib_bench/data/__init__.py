"""Read a user's own labelled table, and prepare it for training or testing.

A model sees each text exactly as it is written, and every row that has a text and a label counts, even a
repeated one. Normalised copies of the texts serve only to find cues and related rows.

Every command takes the same steps. `loading.load_table` runs steps 2 to 5.

1. `source` validates the options that say how to read the table, and which shortcuts are suspected.
2. `reading` opens a file, folder, Hub dataset or object, and reads each split into a `RawTable`.
3. `labels` decides which labels are one class, and which rows have none.
4. `shortcut` marks the rows that have each shortcut.
5. `related_rows` finds the groups of related rows, such as duplicates and near-duplicates.
6. `leakage` picks the rows that a command may use, without those that overlap another split.
7. `positive_label` chooses the labels that a shortcut predicts.
8. `folds` assigns the train, validation and test splits, for a command that trains.

A shortcut is a cue, such as a word, that correlates with a label without causing it. The shortcut and that
positive label divide the rows into four partitions: `both`, `neither`, `s_only` (the shortcut without the
label) and `t_only` (the label without the shortcut). The last two are the counterexamples.
"""
