"""Input reduction (Feng et al. 2018): the few words on which a prediction survives."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Unpack

from torch import Tensor

from pib_bench.data.partitions import Partition
from pib_bench.data.tasks import Patterns
from pib_bench.explain.carriers import carrier_notes
from pib_bench.explain.options import TuningOptions
from pib_bench.explain.results import ReducedSentence, Reduction, Remains
from pib_bench.explain.subject import Subject
from pib_bench.files import StrPath


def reduce(
    model: StrPath, task: Patterns = None, *, rows: int = 20, **options: Unpack[TuningOptions]
) -> Reduction:
    """Remove words until the prediction would change, on `rows` test rows of each partition."""
    subject = Subject(model, task, rows, options)
    sentences = subject.sentences()
    reduced = [
        ReducedSentence(
            **row.model_dump(), left_positions=words_left(subject.tuned.margins, row.words, row.prediction)
        )
        for row in sentences
    ]
    remains = [_remains(partition, reduced) for partition in subject.rows.partitions]
    return subject.deliver(
        Reduction(**subject.heading(carrier_notes(sentences)), remains=remains, sentences=reduced)
    )


def words_left(
    margins: Callable[[Sequence[str]], Tensor], words: Sequence[str], prediction: int
) -> list[int]:
    """The least important word is the one without which the model is surest. The last word stays."""
    left = list(range(len(words)))
    while len(left) > 1:
        found = margins([" ".join(words[n] for n in left if n != gone) for gone in left])
        best = int(found.argmax() if prediction else found.argmin())
        if bool(found[best] > 0) != prediction:
            break
        del left[best]
    return left


def _remains(partition: Partition, sentences: list[ReducedSentence]) -> Remains:
    rows = [row for row in sentences if row.partition == partition]

    def only(carriers: Callable[[ReducedSentence], list[int]]) -> float | None:
        found = [set(row.left_positions) <= set(carriers(row)) for row in rows if carriers(row)]
        return fmean(found) if found else None

    return Remains(
        partition=partition,
        mean_words_left=fmean(len(row.left_positions) for row in rows),
        only_s=only(lambda row: row.s_positions),
        only_t=only(lambda row: row.t_positions),
    )
