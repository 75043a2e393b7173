"""A run's cache key covers its input."""

from dataclasses import fields, replace

import pytest

from pib_bench import load_protocol
from pib_bench.results.records import RunId
from pib_bench.runs.job import Job, Labelled, Rungs

RECIPE = load_protocol("smoke").settings.recipe()
JOB = Job(RunId(task="a", kind="sweep", seed=1), RECIPE, Labelled(["a"], [1]))
# `bits_limit` follows from hashed fields, and `Plan.key` adds `only_rung`.
UNHASHED = {"bits_limit", "only_rung"}
OTHER_VALUES = {
    "id": RunId(task="a", kind="sweep", seed=2),
    "recipe": RECIPE.model_copy(update={"passes": 2}),
    "train": Labelled(["a"], [0]),
    "reference": ["b"],
    "tests": {"both": ["b"]},
    "block_rows": [1],
    "validation": Labelled(["b"], [1]),
    "train_partitions": ["both"],
    "rungs": Rungs([0, 2], 2, 8, {}),
    "limit_settings": [1.5],
}


@pytest.mark.parametrize("name", [field.name for field in fields(Job) if field.name not in UNHASHED])
def test_each_field_of_a_job_changes_its_hash(name):
    assert replace(JOB, **{name: OTHER_VALUES[name]}).content_hash() != JOB.content_hash()
