"""Behavioural tests in the manner of CheckList (Ribeiro et al. 2020)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType

from pib_bench._util.files import StrPath
from pib_bench._util.stable import seeded, shuffled
from pib_bench._util.terminal import count, figure, table
from pib_bench.data.grammar_task import GrammarTask
from pib_bench.data.task import Task
from pib_bench.data.tasks import Patterns
from pib_bench.errors import PibBenchError
from pib_bench.explain import NEEDS_GRAMMAR
from pib_bench.explain.bars import WIDTH, share_bars
from pib_bench.explain.edits import EXPECTED, Case, Editing
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.models.backbone import Backbone
from pib_bench.models.given import Model, Tokenizer
from pib_bench.reporting.plotting import BLUE
from pib_bench.schema.protocol import Protocol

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
            rows.add_row(test.name, test.expected, str(test.cases), figure(test.failure_rate, ".0%"))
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
            f"{meanings[test.name]} {test.failure_rate:.0%} of {count(test.cases, 'case')}."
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


def perturb(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 100,
    tokenizer: Tokenizer = None,
    revision: str | None = None,
    task_dir: StrPath | None = None,
    rate: float = 0,
    counterexamples: int | None = None,
    protocol: StrPath | Protocol = "quick",
    learning_rate: float | None = None,
    output: StrPath | None = None,
    figure: StrPath | None = None,
    save: bool = True,
    device: str = "auto",
    workers: int | None = None,
    random_init: bool = False,
    trust_remote_code: bool = False,
    vectors: StrPath | None = None,
    lora: bool = False,
    quiet: bool = False,
    data: Any = None,
) -> Perturbation:
    """Fine-tune a model, edit new sentences, and see whether its prediction moves when it should.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many sentences of each partition to draw.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        task_dir: A folder of your own grammars and task declarations.
        rate: The share of counterexamples in the training set, such as 0.2 for 20%.
        counterexamples: Their number, in place of `rate`. That of a rung gives the ladder's model there.
        protocol: A built-in protocol's name, a TOML file, or a `Protocol`.
        learning_rate: By default, that of `evaluate`.
        output: The JSON file to write. By default, one in `results/explain/`.
        figure: Also draw a figure, to this `.svg`, `.pdf` or `.png` file.
        save: False writes no JSON file. The cache is used all the same.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        workers: Runs at a time. By default, as many as cores, memory and GPUs allow.
        random_init: Use the architecture without its pretrained weights.
        trust_remote_code: Run code that comes with the model.
        vectors: Frozen word vectors for `lstm`, such as GloVe's: a file or a Hub repository.
        lora: Train adapters in place of every weight.
        quiet: Print no tables and no progress bar. Messages go to the logger `pib_bench` either way.
        data: Refused, since a table has no grammar. `check` adds and removes a shortcut's word in one.

    Returns:
        Each test's failure rate, with examples.

    Raises:
        PibBenchError: The model, the task or an option is bad, or the task has no grammar.
    """
    if data is not None:
        raise PibBenchError(NEEDS_GRAMMAR)
    tuning = FineTuning(locals(), require_grammar)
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
                examples=shuffled(failures, seeded(name))[:_EXAMPLES],
            )
        )
    return tests


def require_grammar(task: Task, _: Backbone) -> None:
    if task.own_data:
        raise PibBenchError(NEEDS_GRAMMAR)
    if not isinstance(task, GrammarTask):
        raise PibBenchError(f"Perturbation does not apply: {task.name} has no grammar to edit sentences by.")
