"""The job behind `predict`: forecast a model's errors after fine-tuning, from a few cheap runs.

`predict` is the entry point, and `results` has the types that it returns. A benchmark task is forecast by
`grammar_forecast`, from what `codelengths` measures. A user's table is forecast by `table_forecast`, from
what `frozen_head` measures. `pool` picks unlabelled rows to label, and `refit` rebuilds the shipped
`fit.json`.
"""
