"""Print the entry's JSON Schema: `python -m pib_bench.results.schema > docs/entry.schema.json`."""

import json
from typing import Any

from pib_bench.results.entry import Entry


def entry_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Entry.model_json_schema()


if __name__ == "__main__":
    print(json.dumps(entry_schema(), indent=2))
