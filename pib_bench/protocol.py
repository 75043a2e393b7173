"""A released name for `pib_bench.schema.protocol`."""

from pib_bench.schema.protocol import *  # noqa: F403
