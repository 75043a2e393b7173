"""Released names for what `pib_bench.schema` holds."""
