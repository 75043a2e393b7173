"""Bring a stored entry of any released schema up to today's. Every entry is read through here.

A new optional field needs no migration. Anything else raises `SCHEMA_VERSION` and adds a step below.
"""

from collections.abc import Callable
from typing import Any

from pib_bench.schema.entry import SCHEMA_VERSION, Entry

Json = dict[str, Any]
# By the version that each step starts from.
_STEPS: dict[int, Callable[[Json], Json]] = {}


def migrated_entry(stored: object) -> Entry:
    """Parse an entry's JSON value. Raises `ValueError` if it is none."""
    if isinstance(stored, dict):
        version = stored.get("schema_version", 1)
        if type(version) is not int or version < 1:
            raise ValueError("schema_version is not a whole number from 1")
        if version > SCHEMA_VERSION:
            raise ValueError(f"its schema version, {version}, is of a later release. Upgrade pib-bench")
        for step in range(version, SCHEMA_VERSION):
            stored = _STEPS[step](stored) | {"schema_version": step + 1}
    return Entry.model_validate(stored)
