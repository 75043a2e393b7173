"""The runs that an evaluation consists of: how they are planned, executed and turned into metrics.

A *run* is one measurement of a model on one task with one seed, for which fresh copies of the model are
trained. It is a pure function of the weights, rows, settings and seed, and is cached under their hash. An
*entry*, the result of an evaluation, is computed from the records of its runs:

    protocol -> RunId -> Job -> RunRecord -> TaskResult -> Entry

What differs between kinds of run is behind the interface `RunKind`, in `kind`. There is one module per kind:

- `probe` measures how easily the model extracts one feature, as a minimum description length (MDL).
- `calibration` chooses the learning rate.
- `ladder` searches among 0, 2, 4, 8... counterexamples for the fewest that bring the `s_only` error down to
  10%, and under a two-sided protocol also the `t_only` error.
- `sweep` fine-tunes with each of a fixed list of rates of counterexamples.
- `table_sweep` is the sweep on a user's table, with its verdict on whether the model relies on the shortcut.

The other modules serve every kind:

- Planning: `registry` lists the kinds, `job` holds one run's input, `plan` tracks which runs are done,
  `shard` divides them among machines, and `table_protocol` fits a protocol to a user's table.
- Executing: `execution` runs one job on a loaded model.
- Metrics of one task: `verdicts` says which feature a model followed, `counts` how many counterexamples it
  needed, and `predictions` what it said of each test row.
- Metrics over tasks: `aggregate` computes means and correlations, `early_estimate` extrapolates from the
  first few tasks, and `differences` tests one model against another.
- The entry: `summary` builds it from the records, and `entry_file` reads and writes it.

To add a kind of run:

1. Write a module in this package with a subclass of `RunKind`, whose docstring lists what to implement, and
   add an instance to `registry.py`.
2. Add a setting that turns it on to `Settings` in `results/protocol.py`. It is off by default, because a
   released protocol must not gain runs. Turn it on in a protocol file of your own. Give any new stored field
   an `exclude_if`, so that entries which do not use it stay as they are.
3. `measure` sees only the `Job`. If it needs more input, add a field to `Job` and to `Job.content_hash`, so
   that the cache never serves a run that had other input. Texts also go into `Job.texts`, to be tokenized.
4. If its raw result fits no field of `RunRecord`, add an optional field in `results/records.py`, and check it
   in the kind's `is_complete`. List a field that is not a scalar in `results/dataframes.py` too. If it
   fine-tunes on the task's own labels, add it to `RunId.is_fine_tuning`.
   A `RunId` tells runs apart only by task, kind, seed and rate, so keep anything else within one record.
5. Regenerate the schema: `python -m pib_bench.schema > docs/entry.schema.json`.

Its runs are then cached, resumed, sharded and validated, and its metrics for each task are in the entry's
JSON and in `Entry.to_pandas`. They are not averaged over tasks or compared between models. To print a metric,
add a column in `reporting/entry/tables.py`. To have `leaderboard validate` repeat its runs, give it a metric
in `leaderboard/reruns.py`.

Validation and reports use this package without torch. Only `plan` and `execution` import it when they load,
so a kind must import `pib_bench.training` inside the functions that train.
"""
