"""Behavioural tests in the manner of CheckList (Ribeiro et al. 2020)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Unpack

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.formatting import format_optional, pluralize
from pib_bench._util.hashing import seeded_random, shuffled
from pib_bench._util.keywords import takes_options, with_defaults
from pib_bench.config import PERTURB_OPTIONS, Patterns, TunedOptions
from pib_bench.errors import PibBenchError
from pib_bench.explain.bars import WIDTH, share_bars
from pib_bench.explain.catalogue import NEEDS_GRAMMAR
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.methods.perturb_edits import EXPECTED, Case, Editing
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model
from pib_bench.reporting.legacy import table
from pib_bench.reporting.plotting import BLUE
from pib_bench.tasks.grammar_task import GrammarTask
from pib_bench.tasks.task import Task

_EXAMPLES = 3


class Failure(BaseModel):
    before: str
    after: str
    prediction_before: int
    prediction_after: int


class Behaviour(BaseModel):
    name: str
    expected: Literal["stay", "change"]
    cases: int
    failure_rate: float | None
    examples: list[Failure]


class Perturbation(TunedExplanation):
    """How often each kind of edit moves the prediction wrongly."""

    method: Literal["perturb"] = "perturb"
    tests: list[Behaviour]

    def report(self) -> Iterator[RenderableType]:
        rows = table("test", "prediction should", "cases", "failures", text_columns=2)
        examples = table("failed", "says", "of", text_columns=3)
        for test in self.tests:
            rows.add_row(test.name, test.expected, str(test.cases), format_optional(test.failure_rate, ".0%"))
            for failure in test.examples[:1]:
                examples.add_row(test.name, str(failure.prediction_before), failure.before)
                examples.add_row("", str(failure.prediction_after), failure.after)
        yield from (rows, "", examples) if examples.rows else (rows,)

    def conclusion(self) -> list[str]:
        meanings = {
            "flip s": "When only the shortcut changes, the prediction follows it in",
            "flip t": "When only the right feature changes, the prediction misses that in",
        }
        said = [
            f"{meanings[test.name]} {test.failure_rate:.0%} of {pluralize(test.cases, 'case')}."
            for test in self.tests
            if test.name in meanings and test.failure_rate is not None
        ]
        advice = ["A model that has learned the right feature is near 0%."] * bool(said)
        return [
            " ".join(said + advice) or "No sentence has such an edit.",
            self.basis(max(test.cases for test in self.tests)),
        ]

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 2.6))
        axes = figure.subplots()
        names = [f"{test.name} (should {test.expected})" for test in self.tests]
        share_bars(axes, names, [test.failure_rate for test in self.tests], color=BLUE)
        axes.set_xlabel("Failures")
        return figure


@takes_options(PERTURB_OPTIONS)
def perturb(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 100,
    **options: Unpack[TunedOptions],
) -> Perturbation:
    """Fine-tune a model, edit new sentences, and see whether its prediction moves when it should.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many sentences of each partition to draw.

    Returns:
        Each test's failure rate, with examples.

    Raises:
        PibBenchError: The model, the task or an option is bad, or the task has no grammar.
    """
    if options["data"] is not None:
        raise PibBenchError(NEEDS_GRAMMAR)
    tuning = FineTuning(model, task, rows, with_defaults(TunedOptions, options), require_grammar)
    return tuning.output.deliver(measure_perturbation(tuning))


def measure_perturbation(tuning: FineTuning) -> Perturbation:
    assert isinstance(tuning.task, GrammarTask)
    editing, seen = Editing(tuning.task), set(tuning.job.train.texts)
    cases = [
        case for partition in tuning.rows.partitions for case in editing.cases(partition, tuning.size, seen)
    ]
    texts = list(dict.fromkeys(version for text, edits in cases for version in (text, *edits.values())))
    if not texts:
        raise PibBenchError(f"The grammar of {tuning.task.name} gives no sentences beyond those trained on.")
    tests = behaviours(cases, dict(zip(texts, tuning.classifier.predict(texts), strict=True)))
    notes = [
        f"The test '{test.name}' applies to none of these sentences." for test in tests if not test.cases
    ]
    return Perturbation(**tuning.common_fields(notes), tests=tests)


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
                examples=shuffled(failures, seeded_random(name))[:_EXAMPLES],
            )
        )
    return tests


def require_grammar(task: Task, _: Backbone) -> None:
    if task.own_data:
        raise PibBenchError(NEEDS_GRAMMAR)
    if not isinstance(task, GrammarTask):
        raise PibBenchError(f"Perturbation does not apply: {task.name} has no grammar to edit sentences by.")
