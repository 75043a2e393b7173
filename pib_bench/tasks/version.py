# Changed rows get a new version: see release/manifest.py.
DATASET_VERSION = "1.1.0"
