"""Fine-tune a classifier with AdamW, dropout and clipping, in rounds that can be resumed."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from statistics import fmean
from typing import NamedTuple, SupportsFloat

import torch
from scipy.stats import entropy
from torch import Tensor, nn

from pib_bench._util.hashing import seeded_random
from pib_bench.models.bfloat16 import computing_in
from pib_bench.models.embedding import EmbeddingWindow
from pib_bench.models.lora import lora_config
from pib_bench.models.token_states import same
from pib_bench.models.tuning import tune
from pib_bench.shortcuts.fix.checkpoints import Checkpoints, State
from pib_bench.shortcuts.fix.model import Texts, TrainableClassifier
from pib_bench.shortcuts.fix.result import FixSettings
from pib_bench.shortcuts.fix.schedule import Schedule
from pib_bench.training.learner import DivergedError
from pib_bench.training.loop import batches, fit
from pib_bench.training.stepping import ScoredPiece, Stepper

_log = logging.getLogger(__name__)
BATCH_SIZE = 16
# A new last layer starts far from where it must go, the more so with many classes.
NEW_LAYER_SPEED = 20
_CLIP_NORM = 1.0
_REPORTED_STEPS = 200
_TIMED_BATCHES = 3


class Example(NamedTuple):
    """`offset` is added to the row's scores while it is trained on."""

    texts: tuple[str, ...]
    label: int
    offset: Tensor | None = None


class Training:
    """Trains a classifier's methods on one schedule, whose length the first of them decides."""

    def __init__(
        self,
        classifier: TrainableClassifier,
        settings: FixSettings,
        schedule: Schedule,
        checkpoints: Checkpoints,
    ) -> None:
        self._classifier, self._settings = classifier, settings
        self._schedule, self._checkpoints = schedule, checkpoints

    def train(
        self,
        method: str,
        one_pass: Callable[[int], Sequence[Example]],
        validation: Sequence[Example],
        texts: Texts | None,
    ) -> None:
        """Train on the rows that `one_pass` gives for each number. `texts` has them all, if known."""
        classifier, schedule = self._classifier, self._schedule
        used = None if texts is None else [*texts, *(row.texts for row in validation)]
        torch.manual_seed(self._settings.seed)
        with _adapters(classifier) if self._settings.lora else _used_embeddings(classifier, used):
            stepper = _HeadStepper(classifier, self._settings, schedule)
            if state := self._checkpoints.load(method):
                _log.info("Resuming %s from the cache.", method)
                stepper.restore(state)
            while (done := stepper.steps // (schedule.round_passes * schedule.pass_steps)) != schedule.rounds:
                # By the round, so that a resumed run drops out the same units.
                torch.manual_seed(seeded_random("fix round", self._settings.seed, done).getrandbits(32))
                for number in range(done * schedule.round_passes, (done + 1) * schedule.round_passes):
                    self._pass(method, number, stepper, one_pass(number))
                if schedule.steady is None:
                    self._validate(validation)
                self._checkpoints.keep(method, partial(stepper.state, done + 1 != schedule.rounds))

    def _pass(self, method: str, number: int, stepper: "_HeadStepper", rows: Sequence[Example]) -> None:
        steps, schedule = batches(rows, self._settings.batch_size), self._schedule
        total = f" of {schedule.rounds * schedule.round_passes}" if schedule.rounds else ""

        def diverged(bits: Sequence[SupportsFloat]) -> bool:
            if len(bits) % _REPORTED_STEPS == 1 and number % schedule.round_passes == 0:
                _log.info(
                    "%s",
                    f"Training {method}: pass {number + 1}{total}, step {len(bits):,} of {len(steps):,}...",
                )
            return not math.isfinite(bits[-1])

        if not math.isfinite(fit(partial(stepper.step, dropout=True), steps, diverged)[-1]):
            raise DivergedError

    def _validate(self, rows: Sequence[Example]) -> None:
        logits = self._classifier.read([row.texts for row in rows]).logits
        labels = torch.tensor([row.label for row in rows])
        loss, right = nn.functional.cross_entropy(logits, labels), logits.argmax(dim=1) == labels
        guessing = entropy(list(Counter(row.label for row in rows).values()))
        self._schedule.note(float(loss), float(right.float().mean()), guessing)


def seconds_per_row(classifier: TrainableClassifier, settings: FixSettings, texts: Texts) -> float:
    """Time the gradients of a few batches. No weight moves."""
    model, seconds = classifier.model, []
    tune(model, settings.precision, classifier.device)
    spread = texts[:: max(1, len(texts) // ((_TIMED_BATCHES + 1) * settings.batch_size))]
    for batch in batches(spread, settings.batch_size)[: _TIMED_BATCHES + 1]:
        started = time.perf_counter()
        for _, inputs in classifier.pieces(batch, pad=True):
            with computing_in(settings.precision, classifier.device):
                total = model(**inputs).logits.float().sum()
            total.backward()
            total.item()
        seconds.append((time.perf_counter() - started) / len(batch))
    model.zero_grad()
    # The first batch also warms up.
    return fmean(seconds[1:] or seconds)


class _HeadStepper(Stepper[Example]):
    """Trains a Transformers model under its own head."""

    def __init__(self, classifier: TrainableClassifier, settings: FixSettings, schedule: Schedule) -> None:
        self._classifier, self._precision, self._rounds = classifier, settings.precision, schedule
        model, device = classifier.model, classifier.device
        tune(model, settings.precision, device)
        new = [] if classifier.own_head else classifier.last_layer.parameters()
        super().__init__(
            model,
            device,
            lambda step: settings.learning_rate * schedule.share(step),
            _CLIP_NORM,
            dict.fromkeys(new, NEW_LAYER_SPEED),
        )

    def state(self, moments: bool) -> State:
        steady = -1 if self._rounds.steady is None else self._rounds.steady
        return self._optimizer.state(moments) | {
            "progress": torch.tensor([self.steps, steady]),
            "history": torch.tensor(self._rounds.history, dtype=torch.float64),
            **{
                f"buffer.{name}": kept.to("cpu", copy=True).contiguous()
                for name, kept in self._model.named_buffers()
            },
        }

    def restore(self, state: State) -> None:
        steps, steady = state["progress"].tolist()
        # One that was kept under another length of training is of no use.
        if self._rounds.steady not in (None, steady) and steady >= 0:
            return
        self._optimizer.restore(state)
        for name, kept in self._model.named_buffers():
            kept.copy_(state[f"buffer.{name}"])
        self.steps = steps
        if self._rounds.steady is None:
            self._rounds.steady = None if steady < 0 else steady
            self._rounds.history = list(map(tuple, state["history"].tolist()))

    def _pieces(self, batch: Sequence[Example]) -> Iterator[ScoredPiece]:
        for rows, inputs in self._classifier.pieces([row.texts for row in batch], pad=True):
            offsets = [offset for row in rows if (offset := batch[row].offset) is not None]
            yield rows, partial(self._logits, inputs, offsets)

    def _logits(self, inputs: Mapping[str, Tensor], offsets: list[Tensor]) -> Tensor:
        with computing_in(self._precision, self._device):
            logits: Tensor = self._model(**inputs).logits
        return logits.float() + torch.stack(offsets).to(self._device) if offsets else logits.float()


@contextmanager
def _used_embeddings(classifier: TrainableClassifier, texts: Texts | None) -> Iterator[None]:
    """On a CPU, train only the embeddings of these texts' tokens, if a trial shows that to be exact."""
    model = classifier.model
    if texts is None or classifier.device.type != "cpu" or (embedding := classifier.embedding) is None:
        yield
        return
    ids = {
        token
        for some in batches(texts, 1000)
        for row in classifier.encode(some)
        for token in row["input_ids"]
    }
    ids |= {classifier.tokenizer.pad_token_id, getattr(model.config, "decoder_start_token_id", None) or 0}
    table, expected = embedding.weight, classifier.read(texts[:1]).features
    window, exact = EmbeddingWindow(model, table), False
    window.open(sorted(ids))
    with suppress(IndexError, RuntimeError):
        is_replaced = all(weight is not table for weight in model.parameters())
        exact = is_replaced and same(classifier.read(texts[:1]).features, expected)
    if not exact:
        window.close()
    yield
    if exact:
        table.data[window.ids] = embedding.weight.data
        window.close()


@contextmanager
def _adapters(classifier: TrainableClassifier) -> Iterator[None]:
    """Train the head and adapters alone, and then merge those into the weights."""
    import peft

    model = classifier.model
    body = {
        id(weight): weight for name, weight in model.base_model.named_parameters() if "pooler" not in name
    }
    head = [weight for weight in model.parameters() if id(weight) not in body]
    adapted = peft.get_peft_model(model, lora_config(model, body.values()))
    for weight in head:
        weight.requires_grad_()
    yield
    adapted.merge_and_unload()
    vars(model).pop("peft_config", None)
