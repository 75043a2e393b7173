"""Audit a task's rows for wrong labels, unintended shortcuts, duplicates and leakage between splits.

- `checks` runs the audit and defines its result.
- `english` and `parsing` recompute each row's label from its text, without the sampler that generated it.
- `baselines` has the simple classifiers that must fail to predict the label.
- `capacity` works out how many rows a user's grammar can generate.

Nothing in this package imports torch.
"""
