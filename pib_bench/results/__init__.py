"""The data types that results are stored in, and the protocols that define an evaluation.

An *entry* is the JSON file that one evaluation of one model writes. It holds the raw record of every training
run, and the metrics that `pib_bench.runs` computes from those records.

- `entry`: the entry itself, and its description of the model, the dataset and the environment.
- `records`: the raw record of one run.
- `metrics`: the results for each task, and over all tasks.
- `protocol`: the named, versioned settings of an evaluation.
- `partitions`: the four groups of rows, the data splits, and how predictions on the groups are scored.
- `user_table`: types for a user's own table of texts and labels.
- `notes`: warnings about a user's table or model.
- `migrations`: upgrades for entries that earlier releases wrote.
- `dataframes`: an entry as pandas tables.
- `base`: the pydantic base class and field types that the other modules share.

Field names are the keys of stored files, and some are hashed into cache keys, so they must not be renamed.
Nothing in this package imports torch.
"""
