"""Print the entry's JSON Schema: `python -m pib_bench.schema > docs/entry.schema.json`."""

import json

from pib_bench.results.entry import entry_schema

if __name__ == "__main__":
    print(json.dumps(entry_schema(), indent=2))
