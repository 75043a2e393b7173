"""Input reduction (Feng et al. 2018): the few words on which a prediction survives."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal, Unpack

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.formatting import pluralize
from pib_bench._util.keywords import takes_options
from pib_bench.config import Patterns, TunedOptions
from pib_bench.explain.bars import WIDTH, feature_bars
from pib_bench.explain.carriers import Sentence, first_of_each
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.explain.words import excerpt, joined
from pib_bench.models.given import Model
from pib_bench.reporting.document import Column, Columns
from pib_bench.reporting.legacy import as_terminal, table
from pib_bench.results.partitions import Partition

# Word by word, a text of n words takes n * n / 2 passes. So a user's longer text first loses runs of words.
_LONG_TEXT, _RUNS = 40, 8
_PRINTED_WORDS = 30


class ReducedSentence(Sentence):
    left_positions: list[int]

    def marked(self) -> str:
        """Write it with the words left in brackets. Of a user's long text, write those alone."""
        is_long = self.place and len(self.words) > _PRINTED_WORDS
        shown = self.left_positions[:_PRINTED_WORDS] if is_long else range(len(self.words))
        found = excerpt(self.words, self.spaces, shown)
        return " ".join(f"[{word}]" if place in self.left_positions else word for place, word in found)


class WordsLeft(BaseModel):
    """What survives in one partition. Shares are of the rows with such words, where no other is left."""

    partition: Partition
    mean_words_left: float
    only_s: float | None
    only_t: float | None


class Reduction(TunedExplanation):
    """The words on which each prediction survives."""

    method: Literal["reduce"] = "reduce"
    remains: list[WordsLeft]
    sentences: list[ReducedSentence]

    def report(self) -> Iterator[RenderableType]:
        columns: Columns = (
            Column("partition", "partition"),
            Column("words left", "mean_words_left", ".1f"),
            *(Column(f"only {feature} words", f"only_{feature}", ".0%") for feature in self.features),
        )
        examples = table("partition", "says", "the words [left]", text_columns=3)
        for row in first_of_each(self.sentences):
            examples.add_row(row.partition, self.label(row.prediction), row.marked())
        yield from (as_terminal(columns, self.remains), "", examples)

    def conclusion(self) -> list[str]:
        found = "No word is known to carry the shortcut: see the examples."
        if carrying := [row for row in self.sentences if row.s_positions]:
            alone = sum(set(row.left_positions) <= set(row.s_positions) for row in carrying)
            found = (
                f"In {alone} of {pluralize(len(carrying), 'test row')} with the shortcut, the prediction "
                "survives on its words alone. A high share suggests that the model leans on them."
            )
        return [found, f"Reduction is a hint. {self.basis(len(self.sentences))}"]

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 3))
        axes = figure.subplots()
        found = [(left.only_s, left.only_t) for left in self.remains]
        feature_bars(axes, [left.partition for left in self.remains], found, self.features)
        axes.set_xlabel("Rows in which no other word is left")
        return figure


@takes_options(TunedOptions)
def reduce(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 20,
    **options: Unpack[TunedOptions],
) -> Reduction:
    """Fine-tune a model, and remove words from each sentence until its prediction would change.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.

    Returns:
        The words left, and how often they are those that carry s or t.

    Raises:
        PibBenchError: The model, the task, the data or an option is bad.
    """
    tuning = FineTuning(model, task, rows, options)
    return tuning.output.deliver(measure_reduction(tuning))


def measure_reduction(tuning: FineTuning) -> Reduction:
    sentences = tuning.sentences()
    reduced = [
        ReducedSentence(
            **row.model_dump(),
            left_positions=words_left(tuning.classifier.margins, row.words, row.prediction, row.spaces),
        )
        for row in sentences
    ]
    remains = [_words_left_in(part, reduced) for part in dict.fromkeys(row.partition for row in reduced)]
    return Reduction(**tuning.common_fields(tuning.notes(sentences)), remains=remains, sentences=reduced)


def words_left(
    margins: Callable[[Sequence[str]], Tensor],
    words: Sequence[str],
    prediction: int,
    spaces: Sequence[str] = (),
) -> list[int]:
    """Return the places of the words left, after removing each time the one that the model misses least."""
    left = list(range(len(words)))
    longest_run = len(words) if spaces else 1
    while len(left) > 1:
        run = min(longest_run, len(left) // _RUNS) if len(left) > _LONG_TEXT else 1
        rests = [left[:start] + left[start + run :] for start in range(0, len(left), run)]
        found = margins([joined(words, spaces, rest) for rest in rests])
        best = int(found.argmax() if prediction else found.argmin())
        if bool(found[best] > 0) == prediction:
            left, longest_run = rests[best], 2 * run if spaces else 1
        elif not (longest_run := run // 2):
            break
    return left


def _words_left_in(partition: Partition, sentences: list[ReducedSentence]) -> WordsLeft:
    rows = [row for row in sentences if row.partition == partition]

    def only(carriers: Callable[[ReducedSentence], list[int]]) -> float | None:
        found = [set(row.left_positions) <= set(carriers(row)) for row in rows if carriers(row)]
        return fmean(found) if found else None

    return WordsLeft(
        partition=partition,
        mean_words_left=fmean(len(row.left_positions) for row in rows),
        only_s=only(lambda row: row.s_positions),
        only_t=only(lambda row: row.t_positions),
    )
