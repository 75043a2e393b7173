"""Behavioural tests in the manner of CheckList (Ribeiro et al. 2020)."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from pib_bench.data.tasks import GrammarTask, Patterns, Task
from pib_bench.errors import PibBenchError
from pib_bench.explain.edits import EXPECTED, Case, Editing
from pib_bench.explain.options import TuningOptions
from pib_bench.explain.results import Behaviour, Failure, Perturbation
from pib_bench.explain.subject import Subject
from pib_bench.files import StrPath
from pib_bench.models.backbone import Backbone
from pib_bench.stable import seeded, shuffled

_EXAMPLES = 3


def perturb(
    model: StrPath, task: Patterns = None, *, rows: int = 100, **options: Unpack[TuningOptions]
) -> Perturbation:
    """How often a prediction moves when it should stay, or the reverse, on `rows` sentences a partition."""
    subject = Subject(model, task, rows, options, _require_grammar)
    assert isinstance(subject.task, GrammarTask)
    editing, seen = Editing(subject.task), set(subject.job.train.texts)
    cases = [case for partition in subject.rows.partitions for case in editing.cases(partition, rows, seen)]
    texts = list(dict.fromkeys(version for text, edits in cases for version in (text, *edits.values())))
    if not texts:
        raise PibBenchError(f"The grammar of {subject.task.name} gives no sentences beyond those trained on.")
    tests = behaviours(cases, dict(zip(texts, subject.tuned.predict(texts), strict=True)))
    notes = [
        f"The test '{test.name}' applies to none of these sentences." for test in tests if not test.cases
    ]
    return subject.deliver(Perturbation(**subject.heading(notes), tests=tests))


def behaviours(cases: Sequence[Case], predictions: Mapping[str, int]) -> list[Behaviour]:
    tests = []
    for name, expected in EXPECTED.items():
        tried = [(text, edits[name]) for text, edits in cases if name in edits]
        if name == "shuffled words":
            # A model that rejects the sentence itself is right to reject the shuffle too.
            tried = [(before, after) for before, after in tried if predictions[before]]
        failures = [
            Failure(
                before=before,
                after=after,
                prediction_before=predictions[before],
                prediction_after=predictions[after],
            )
            for before, after in tried
            if (predictions[before] == predictions[after]) != (expected == "stay")
        ]
        tests.append(
            Behaviour(
                name=name,
                expected=expected,
                cases=len(tried),
                failure_rate=len(failures) / len(tried) if tried else None,
                examples=shuffled(failures, seeded(name))[:_EXAMPLES],
            )
        )
    return tests


def _require_grammar(task: Task, _: Backbone) -> None:
    if not isinstance(task, GrammarTask):
        raise PibBenchError(f"Perturbation does not apply: {task.name} has no grammar to edit sentences by.")
