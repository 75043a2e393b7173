"""Input reduction (Feng et al. 2018): the few words on which a prediction survives."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from matplotlib.figure import Figure
from pydantic import BaseModel
from rich.console import RenderableType
from torch import Tensor

from pib_bench._util.files import StrPath
from pib_bench._util.terminal import table
from pib_bench.data.tasks import Patterns
from pib_bench.explain.bars import WIDTH, feature_bars
from pib_bench.explain.carriers import Sentence, carrier_notes, first_of_each
from pib_bench.explain.fine_tuning import FineTuning, TunedExplanation
from pib_bench.models.given import Model, Tokenizer
from pib_bench.reporting.columns import Column, Columns, as_terminal
from pib_bench.schema.partitions import Partition
from pib_bench.schema.protocol import Protocol


class ReducedSentence(Sentence):
    left_positions: list[int]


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
            Column("only s words", "only_s", ".0%"),
            Column("only t words", "only_t", ".0%"),
        )
        examples = table("partition", "says", "the words [left]", text_columns=3)
        for row in first_of_each(self.sentences):
            words = (
                f"[{word}]" if place in row.left_positions else word for place, word in enumerate(row.words)
            )
            examples.add_row(row.partition, str(row.prediction), " ".join(words))
        yield from (as_terminal(columns, self.remains), "", examples)

    def draw(self) -> Figure:
        figure = Figure((WIDTH, 3))
        axes = figure.subplots()
        found = [(left.only_s, left.only_t) for left in self.remains]
        feature_bars(axes, [left.partition for left in self.remains], found)
        axes.set_xlabel("Rows in which no other word is left")
        return figure


def reduce(
    model: Model,
    task: Patterns = None,
    *,
    rows: int = 20,
    tokenizer: Tokenizer = None,
    revision: str | None = None,
    task_dir: StrPath | None = None,
    rate: float = 0,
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
) -> Reduction:
    """Fine-tune a model, and remove words from each sentence until its prediction would change.

    Args:
        model: A Hub id, a local folder, `lstm`, or a Transformers model in memory, which is left untouched.
        task: One task's name. By default, `sva-base-lexical`.
        rows: How many test rows of each partition to use.
        tokenizer: The tokenizer of a model in memory.
        revision: A branch, tag or commit of the model.
        task_dir: A folder of your own grammars and task declarations.
        rate: The share of counterexamples in the training set, such as 0.2 for 20%.
        protocol: A built-in protocol's name, a TOML file, or a `Protocol`.
        learning_rate: By default, it is calibrated on the task.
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

    Returns:
        The words left, and how often they are those that carry s or t.

    Raises:
        PibBenchError: The model, the task or an option is bad.
    """
    tuning = FineTuning(locals())
    sentences = tuning.sentences()
    reduced = [
        ReducedSentence(
            **row.model_dump(),
            left_positions=words_left(tuning.classifier.margins, row.words, row.prediction),
        )
        for row in sentences
    ]
    remains = [_words_left_in(partition, reduced) for partition in tuning.rows.partitions]
    return tuning.output.deliver(
        Reduction(**tuning.common_fields(carrier_notes(sentences)), remains=remains, sentences=reduced)
    )


def words_left(
    margins: Callable[[Sequence[str]], Tensor], words: Sequence[str], prediction: int
) -> list[int]:
    """Return the places of the words left, after removing each time the one that the model misses least."""
    left = list(range(len(words)))
    while len(left) > 1:
        found = margins([" ".join(words[n] for n in left if n != gone) for gone in left])
        best = int(found.argmax() if prediction else found.argmin())
        if bool(found[best] > 0) != prediction:
            break
        del left[best]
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
