"""Bring a stored entry of any released schema up to today's. Every entry is read through here.

A new optional figure needs no step: `read_entry` computes it from the runs of an entry that lacks it.
"""

from collections.abc import Callable
from typing import Any

from pib_bench.schema.entry import SCHEMA_VERSION, Entry

Json = dict[str, Any]


def _from_1(entry: Json) -> Json:
    """Record that its intervals left the seeds out. With one seed, that makes no difference."""
    protocol = entry.get("protocol")
    seeds = protocol.get("seeds") if isinstance(protocol, dict) else None
    return entry | {"resamples_seeds": not (isinstance(seeds, list) and len(seeds) > 1)}


# By the version that each step starts from.
_STEPS: dict[int, Callable[[Json], Json]] = {1: _from_1}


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
