"""The version of the dataset, which is separate from the version of the package."""

# After any change to the rows or splits, raise this and run `python -m pib_bench.tasks.release.manifest`.
DATASET_VERSION = "2.0.0"
