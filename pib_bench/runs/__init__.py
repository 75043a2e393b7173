"""The runs that an evaluation consists of: how they are planned, executed and turned into metrics.

A *run* trains a fresh copy of a model on one task with one seed. It is a pure function of the weights, rows,
settings and seed, and is cached under their hash. An *entry*, the result of an evaluation, is computed from
the records of its runs:

    protocol -> RunId -> Job -> RunRecord -> TaskResult -> Entry

What differs between kinds of run is behind the interface `RunKind`, in `kind`. There is one module per kind:

- `probe` measures how easily the model extracts one feature, as a minimum description length (MDL).
- `calibration` chooses the learning rate.
- `ladder` searches among 0, 2, 4, 8... counterexamples for the fewest that overcome the shortcut.
- `sweep` fine-tunes with each of a fixed list of rates of counterexamples.
- `table_sweep` is the sweep on a user's table, with its verdict on whether the model relies on the shortcut.

The other modules serve every kind:

- Planning: `registry` lists the kinds, `job` holds one run's input, `plan` tracks which runs are done,
  `shard` divides them among machines, and `table_protocol` fits a protocol to a user's table.
- Executing: `execution` runs one job on a loaded model.
- Metrics of one task: `verdicts` says which feature a model followed, and `counts` how many counterexamples
  it needed.
- Metrics over tasks: `aggregate` computes means and correlations, `early_estimate` extrapolates from the
  first few tasks, and `differences` tests one model against another.
- The entry: `summary` builds it from the records, and `entry_file` reads and writes it.

To add a kind of run:

1. Write a module in this package with a subclass of `RunKind`, whose docstring lists what to implement.
2. Add an instance of it to `registry.py`.
3. If it has settings, add them to `results/protocol.py` with defaults that turn it off. A released protocol
   must not gain runs.
4. If its raw result fits no field of `RunRecord`, add an optional field in `results/records.py`.
5. After step 3 or 4, regenerate the schema: `python -m pib_bench.schema > docs/entry.schema.json`.

Caching, resuming, sharding, validation and `Entry.to_pandas` then need no change.

Validation and reports use this package without torch. Only `plan` and `execution` import it when they load,
so a kind must import `pib_bench.training` inside the functions that train.
"""
