"""The benchmark's tasks, and the code that generates, audits and releases their rows.

A *task* is a binary text classification problem with two features. The *target feature* t, such as
subject-verb agreement, is the label. The *spurious feature* s, such as an opening adverb, is the shortcut.
The two divide the rows into four groups, called *partitions*: `both`, `neither`, `s_only` (the shortcut
without the label) and `t_only` (the label without the shortcut), which a few tasks lack. Every row also
belongs to the train, validation or test split, which the column `fold` names.

Where to start reading:

- `task` defines what a task is, and `catalogue` finds tasks by name.
- `declaration` and `grammar_task` define the English tasks, using the engine in `grammar`.
- `synthetic` defines the tasks whose texts are sequences of numbers.
- `rows` generates and caches a task's rows, and `sampling` draws training sets from them.
- `hf_dataset` converts the rows to a Hugging Face dataset, and `release` versions and uploads it.
- `audit` recomputes each row's label from its text, and looks for leakage and unintended shortcuts.

Nothing in this package imports torch.
"""
