"""The treatments of `explain prime`, and the training runs that follow each.

A treatment changes how easily a model extracts a feature, before it is probed and fine-tuned:

- Priming trains the model to detect the feature on validation rows, and then discards the classification
  head. The dose is the number of those rows, which repeat if there are too few.
- Erasing removes the feature linearly from the model's pooled output, with LEACE (Belrose et al. 2023). The
  projection is fitted before fine-tuning and then stays fixed, so training may bring the feature back.

The feature is the shortcut (s), the right feature (t), or a control that is chosen to be unrelated to both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from statistics import fmean, median_low
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from pib_bench._util.hashing import digest, seeded_random, shuffled
from pib_bench.models.backbone import Backbone
from pib_bench.results.partitions import TRUTH, Partition, SplitName
from pib_bench.results.records import RunRecord
from pib_bench.runs.execution import TokenizedJob, run_tokenized
from pib_bench.runs.job import Job, Labelled
from pib_bench.runs.plan import run_key
from pib_bench.tasks.rows import TaskRows
from pib_bench.tasks.sampling import draw_rows
from pib_bench.training.interventions import Preparation, fit_leace_eraser, prime_encoder
from pib_bench.training.learner import DivergedError, Setup, retry_on_out_of_memory

Feature = Literal["s", "t", "control"]
Action = Literal["none", "prime", "erase"]

# Part of the cache key. Raise it whenever a treatment changes, so that old results are not reused.
_METHOD_VERSION = 2
# The number of rows on which the eraser is fitted.
ERASER_ROWS = 2000
# The number of test rows per partition on which the accuracy of priming is measured.
_ACCURACY_ROWS = 50
# The word positions that the control feature may depend on. Negative ones count from the end of the text.
_CONTROL_POSITIONS = (-1, -2, -3, 0, 1, 2, 3)
_MIN_DISTINCT_WORDS = 20
# The most by which the control feature's frequency may differ between partitions.
_MAX_IMBALANCE = 0.15


class Treatment(NamedTuple):
    """What is done to a model before it is probed and fine-tuned.

    Attributes:
        action: `prime`, `erase`, or `none` for the untreated model.
        feature: The feature that is primed or erased.
        dose: The number of rows to prime on. It is 0 for the other actions.
    """

    action: Action
    feature: Feature | None = None
    dose: int = 0

    def baseline(self) -> "Treatment":
        """Return the same treatment of the control feature or, if this already is that, no treatment."""
        if self.feature == "control":
            return Treatment("none")
        return self._replace(feature="control")

    def without_dose(self) -> "Treatment":
        """Return this treatment with a dose of 0, to group treatments that differ only in their dose."""
        return self._replace(dose=0)


def list_treatments(doses: Sequence[int]) -> list[Treatment]:
    """List every treatment: none, priming of each feature at each dose, and erasing s or the control."""
    features: tuple[Feature, ...] = ("s", "t", "control")
    priming = [Treatment("prime", feature, dose) for feature in features for dose in doses]
    return [Treatment("none"), *priming, Treatment("erase", "s"), Treatment("erase", "control")]


class ControlFeature(NamedTuple):
    """A feature meant to be unrelated to the task: whether the word at a position sorts before a threshold.

    Attributes:
        position: The index of the word in the text. A negative one counts from the end.
        threshold: The word that it is compared with, alphabetically.
        is_valid: Whether many different words occur at that position, and the feature is common enough and
            about equally frequent in every partition.
    """

    position: int
    threshold: str
    is_valid: bool

    def holds(self, text: str) -> bool:
        """Return whether a text has this feature."""
        return _word_at(text, self.position) < self.threshold


def choose_control_feature(task_rows: TaskRows) -> ControlFeature:
    """Choose the control feature that is most balanced and least related to s and t on validation rows.

    The threshold at each candidate position is the median of the words there. A position with few distinct
    words, or at which the feature is rare, is a last resort. One is returned even if none `is_valid`.
    """
    partitions = [texts for texts in _texts_by_partition(task_rows, "validation").values() if texts]
    candidates = []
    for position in _CONTROL_POSITIONS:
        words_by_partition = [[_word_at(text, position) for text in texts] for texts in partitions]
        all_words = [word for words in words_by_partition for word in words]
        threshold = median_low(all_words)
        frequencies = [fmean(word < threshold for word in words) for words in words_by_partition]
        imbalance = max(frequencies) - min(frequencies)
        is_degenerate = len(set(all_words)) < _MIN_DISTINCT_WORDS or fmean(frequencies) < 1 / 3
        is_valid = not is_degenerate and imbalance <= _MAX_IMBALANCE
        penalty = imbalance + abs(fmean(frequencies) - 1 / 2)
        candidates.append((is_degenerate, penalty, ControlFeature(position, threshold, is_valid)))
    _, _, best = min(candidates)
    return best


def _word_at(text: str, position: int) -> str:
    """Return the lowercase word at a position, or the nearest word if the text is too short."""
    words = text.lower().split() or [""]
    return words[max(-len(words), min(position, len(words) - 1))]


def _texts_by_partition(
    task_rows: TaskRows, split: SplitName, seed: int | None = None
) -> dict[Partition, list[str]]:
    """Return all the texts of a split by partition, in the order in which this seed draws them."""
    texts = {}
    for partition in task_rows.partitions:
        size = task_rows.select(split, partition).num_rows
        texts[partition] = draw_rows(task_rows, split, partition, size, seed)["text"].to_pylist()
    return texts


def treatment_rows(
    task_rows: TaskRows,
    split: SplitName,
    feature: Feature,
    control: Callable[[str], bool],
    size: int,
    seed: int,
) -> Labelled:
    """Sample rows equally from every partition, and label them by whether they have a feature.

    Every feature gets the same texts in the same order, and a smaller sample is a prefix of a larger one.
    A partition's rows repeat once they run out.

    Args:
        task_rows: The task or table to sample from.
        split: The split to sample from.
        feature: The feature that gives the labels.
        control: Returns whether a text has the control feature.
        size: The total number of rows.
        seed: The seed of their order.
    """
    texts_by_partition = _texts_by_partition(task_rows, split, seed)
    pools = {partition: cycle(texts) for partition, texts in texts_by_partition.items() if texts}
    rng = seeded_random("treatment", task_rows.task.name, seed)
    partitions: list[Partition] = []
    while pools and len(partitions) < size:
        partitions += shuffled(pools, rng)
    texts = []
    labels = []
    for partition in partitions[:size]:
        text = next(pools[partition])
        has_feature = control(text) if feature == "control" else getattr(TRUTH[partition], feature)
        texts.append(text)
        labels.append(int(has_feature))
    return Labelled(texts, labels)


def count_distinct_rows(task_rows: TaskRows, size: int) -> int:
    """Count the distinct texts in a treatment of `size` rows, which is less than `size` if rows repeat."""
    return len(set(treatment_rows(task_rows, "validation", "s", bool, size, 1).texts))


class TreatedRuns(BaseModel):
    """The cached result of `TreatedJobs`.

    Attributes:
        runs: The record of each job. Empty if training diverged during the treatment itself.
        primed_accuracy: The test accuracy of the discarded head on its feature, if the model was primed.
    """

    runs: list[RunRecord]
    primed_accuracy: float | None = None


@dataclass(frozen=True)
class TreatedJobs:
    """A unit of work for a worker process: treat the model, and then run one seed's jobs of one task on it.

    Attributes:
        action: The kind of treatment.
        jobs: The probes of s and t, followed by the fine-tuning runs.
        learning_rate: The learning rate, for priming and for the jobs.
        treatment_set: The labelled rows on which the model is primed, or the eraser is fitted.
        accuracy_set: The labelled test rows on which the accuracy of priming is measured.
    """

    action: Action
    jobs: list[Job]
    learning_rate: float
    treatment_set: Labelled
    accuracy_set: Labelled

    @classmethod
    def for_treatment(
        cls,
        treatment: Treatment,
        task_rows: TaskRows,
        control: ControlFeature,
        jobs: list[Job],
        learning_rate: float,
    ) -> Self:
        """Sample the rows that a treatment needs, with the seed of the jobs."""
        feature = treatment.feature
        if feature is None:
            return cls(treatment.action, jobs, learning_rate, Labelled(), Labelled())
        seed = jobs[0].id.seed
        treatment_size = treatment.dose or ERASER_ROWS
        accuracy_size = _ACCURACY_ROWS * len(task_rows.partitions) if treatment.action == "prime" else 0
        treatment_set = treatment_rows(task_rows, "validation", feature, control.holds, treatment_size, seed)
        accuracy_set = treatment_rows(task_rows, "test", feature, control.holds, accuracy_size, seed)
        return cls(treatment.action, jobs, learning_rate, treatment_set, accuracy_set)

    def cache_key(self, backbone: Backbone) -> str:
        """Return a hash of everything that the result depends on."""
        jobs = [self._treatment_job(), *self.jobs]
        hashes = [job.input_hash(backbone) for job in jobs if job.train.texts]
        return run_key(backbone.info, digest([_METHOD_VERSION, self.action, hashes]), self.learning_rate)

    def training_word_count(self) -> int:
        """Count the words in all the training sets, as an estimate of the cost."""
        jobs = [self._treatment_job(), *self.jobs]
        return sum(len(text.split()) for job in jobs for text in job.train.texts)

    def __call__(self, backbone: Backbone) -> TreatedRuns:
        jobs = [TokenizedJob.of(job, backbone, self.learning_rate) for job in self.jobs]
        key = self.cache_key(backbone)
        accuracy = None
        if self.action != "none":
            treatment_job = TokenizedJob.of(self._treatment_job(), backbone, self.learning_rate)
            # All jobs share one vocabulary, so that the primed embedding matrix fits each of them.
            tokens = [token for job in (*jobs, treatment_job) for token in job.setup.vocabulary]
            vocabulary = list(dict.fromkeys(tokens))
            try:
                prepare, accuracy = retry_on_out_of_memory(
                    partial(self._treat, treatment_job), replace(treatment_job.setup, vocabulary=vocabulary)
                )
            except DivergedError:
                return TreatedRuns(runs=[])
            jobs = [
                replace(job, setup=replace(job.setup, vocabulary=vocabulary, prepare=prepare)) for job in jobs
            ]
        return TreatedRuns(runs=[run_tokenized(job, key) for job in jobs], primed_accuracy=accuracy)

    def _treatment_job(self) -> Job:
        """Wrap the treatment's rows as a job with the first job's settings, to tokenize and hash them."""
        first = self.jobs[0]
        return Job(first.id, first.recipe, self.treatment_set, first.reference, validation=self.accuracy_set)

    def _treat(self, job: TokenizedJob, setup: Setup) -> tuple[Preparation, float | None]:
        """Return the function that applies the treatment to a new classifier, and the accuracy of priming."""
        if self.action == "erase":
            return fit_leace_eraser(setup, job.train), None
        learner, prepare = prime_encoder(setup, job.train)
        predictions = learner.predict([job.tokens[text] for text in self.accuracy_set.texts])
        pairs = zip(predictions, self.accuracy_set.labels, strict=True)
        return prepare, fmean(prediction == label for prediction, label in pairs)
