"""The runs of `prime`: treat a model, then do one task's probes and sweep on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from statistics import fmean, median_low
from typing import Literal, NamedTuple

from pydantic import BaseModel

from pib_bench._util.hashing import digest, seeded_random, shuffled
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Fold, Partition
from pib_bench.results.parts import RunRecord
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.measuring import run_tokenized
from pib_bench.runs.plan import run_key
from pib_bench.runs.tokenized import TokenizedJob
from pib_bench.tasks.mixes import draw
from pib_bench.tasks.rows import TaskRows
from pib_bench.training.attempt import within_memory
from pib_bench.training.interventions import Preparation, erased, primed
from pib_bench.training.learner import DivergedError, Setup

# Raise this with any change to what a treatment does, so that no stored result is served for it.
_METHOD_VERSION = 2
Feature = Literal["s", "t", "control"]
Action = Literal["none", "prime", "erase"]
ERASER_ROWS = 2000
_CHECK_ROWS = 50
# The places, counted from either end of a text, whose word may give the control's label.
_PLACES = (-1, -2, -3, 0, 1, 2, 3)
_LEAST_WORDS = 20
_TOLERATED_IMBALANCE = 0.15


class Treatment(NamedTuple):
    """What is done to the model first. `dose` is in rows of priming."""

    action: Action
    feature: Feature | None = None
    dose: int = 0

    def control(self) -> "Treatment":
        """Return the same treatment of the unrelated feature."""
        return self._replace(feature="control")

    def name(self) -> str:
        dose = f", {self.dose:,} rows" if self.dose else ""
        return f"{self.action} {self.feature}{dose}" if self.feature else "untreated"


def treatments(doses: Sequence[int]) -> list[Treatment]:
    features: tuple[Feature, ...] = ("s", "t", "control")
    priming = [Treatment("prime", feature, dose) for feature in features for dose in doses]
    return [Treatment("none"), *priming, Treatment("erase", "s"), Treatment("erase", "control")]


class ControlFeature(NamedTuple):
    """The word at `place` comes before `word` in the alphabet.

    It is `sound` if it rests on many words, and holds for a like share of each partition's rows.
    """

    place: int
    word: str
    sound: bool

    def holds(self, text: str) -> bool:
        return _word_at(text, self.place) < self.word


def control_feature(rows: TaskRows) -> ControlFeature:
    """Choose, on validation rows, the place with many words whose first half says least of s and t."""
    pools = [texts for texts in _pools(rows, "validation").values() if texts]

    def at(place: int) -> tuple[bool, float, ControlFeature]:
        words = [[_word_at(text, place) for text in texts] for texts in pools]
        every = [word for some in words for word in some]
        middle = median_low(every)
        shares = [fmean(word < middle for word in some) for some in words]
        gap = max(shares) - min(shares)
        unfit = len(set(every)) < _LEAST_WORDS or fmean(shares) < 1 / 3
        sound = not unfit and gap <= _TOLERATED_IMBALANCE
        return unfit, gap + abs(fmean(shares) - 1 / 2), ControlFeature(place, middle, sound)

    return min(map(at, _PLACES))[-1]


def _word_at(text: str, place: int) -> str:
    words = text.lower().split() or [""]
    return words[max(-len(words), min(place, len(words) - 1))]


def _pools(rows: TaskRows, fold: Fold, seed: int | None = None) -> dict[Partition, list[str]]:
    sizes = {part: rows.select(fold, part).num_rows for part in rows.partitions}
    return {part: draw(rows, fold, part, size, seed)["text"].to_pylist() for part, size in sizes.items()}


def treatment_rows(
    rows: TaskRows, fold: Fold, feature: Feature, control: Callable[[str], bool], size: int, seed: int
) -> Labelled:
    """Take equal numbers of each partition, labelled by a feature. Rows repeat once a partition runs out.

    Every feature gets the same texts in the same order, and a smaller size gets the start of a larger one.
    """
    pools = {part: cycle(texts) for part, texts in _pools(rows, fold, seed).items() if texts}
    rng = seeded_random("treatment", rows.task.name, seed)
    turns = islice((part for _ in range(size) for part in shuffled(pools, rng)), size)
    taken = [(next(pools[part]), TRUTH[part]) for part in turns]
    labels = [control(text) if feature == "control" else getattr(truth, feature) for text, truth in taken]
    return Labelled([text for text, _ in taken], list(map(int, labels)))


def distinct_rows(rows: TaskRows, size: int) -> int:
    """Count the different validation rows among `size` that treat a model."""
    return len(set(treatment_rows(rows, "validation", "s", bool, size, 1).texts))


class TreatedRuns(BaseModel):
    """What a treated model's runs gave. There are none if the treatment itself diverged."""

    runs: list[RunRecord]
    primed_accuracy: float | None = None


@dataclass(frozen=True)
class TreatedJobs:
    """One seed's jobs on a task, and the rows that treat the model first and that check its priming."""

    action: Action
    jobs: list[Job]
    learning_rate: float
    rows: Labelled
    check: Labelled

    @classmethod
    def of(
        cls,
        treatment: Treatment,
        rows: TaskRows,
        control: ControlFeature,
        jobs: list[Job],
        learning_rate: float,
    ) -> "TreatedJobs":
        if (feature := treatment.feature) is None:
            return cls(treatment.action, jobs, learning_rate, Labelled(), Labelled())
        seed, checked = jobs[0].id.seed, _CHECK_ROWS * len(rows.partitions) * (treatment.action == "prime")
        treating = treatment_rows(
            rows, "validation", feature, control.holds, treatment.dose or ERASER_ROWS, seed
        )
        check = treatment_rows(rows, "test", feature, control.holds, checked, seed)
        return cls(treatment.action, jobs, learning_rate, treating, check)

    def key(self, backbone: Backbone) -> str:
        hashes = [job.input_hash(backbone) for job in (self._own_job(), *self.jobs) if job.train.texts]
        return run_key(backbone.info, digest([_METHOD_VERSION, self.action, hashes]), self.learning_rate)

    def words(self) -> int:
        return sum(len(text.split()) for job in (self._own_job(), *self.jobs) for text in job.train.texts)

    def __call__(self, backbone: Backbone) -> TreatedRuns:
        jobs = [TokenizedJob.of(job, backbone, self.learning_rate) for job in self.jobs]
        accuracy, key = None, self.key(backbone)
        if self.action != "none":
            own = TokenizedJob.of(self._own_job(), backbone, self.learning_rate)
            # One vocabulary for all, so that the primed embeddings fit every later run.
            words = list(dict.fromkeys(token for job in (*jobs, own) for token in job.setup.vocabulary))
            try:
                prepare, accuracy = within_memory(
                    partial(self._treat, own), replace(own.setup, vocabulary=words)
                )
            except DivergedError:
                return TreatedRuns(runs=[])
            jobs = [replace(job, setup=replace(job.setup, vocabulary=words, prepare=prepare)) for job in jobs]
        return TreatedRuns(runs=[run_tokenized(job, key) for job in jobs], primed_accuracy=accuracy)

    def _own_job(self) -> Job:
        first = self.jobs[0]
        return Job(first.id, first.recipe, self.rows, first.reference, validation=self.check)

    def _treat(self, own: TokenizedJob, setup: Setup) -> tuple[Preparation, float | None]:
        if self.action == "erase":
            return erased(setup, own.train), None
        learner, prepare = primed(setup, own.train)
        predicted = learner.predict([own.tokens[text] for text in self.check.texts])
        return prepare, fmean(a == b for a, b in zip(predicted, self.check.labels, strict=True))
