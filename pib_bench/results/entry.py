"""A released name for `pib_bench.schema.entry`."""

from pib_bench.schema.entry import *  # noqa: F403
from pib_bench.schema.entry import EntryHeader

Heading = EntryHeader
