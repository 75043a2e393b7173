"""The public functions of `pib_bench.explain`.

They are in several modules, so that calling one does not import the heavy libraries that others need.
"""
