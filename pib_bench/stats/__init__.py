"""The general-purpose confidence intervals and significance tests.

Related rows, such as near-duplicates, are not independent evidence, and neither are related tasks. So most
functions take a cluster id for each observation: `groups` for rows, and `clusters` for tasks.

A few specialised tests and intervals are instead in the module that uses them.
"""
