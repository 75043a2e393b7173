# Changed rows or splits get a new version: see release/manifest.py.
DATASET_VERSION = "2.0.0"
