"""The learning rate schedule and the early stopping of `fix`."""

import math
from dataclasses import dataclass, field

MOST_ROUNDS = 20
# The minimum steps in a round. One epoch of a small table is too short to show whether training still helps.
_LEAST_STEPS = 50
_MOST_WARM_UP = 100
_LOSS_GAIN, _LEAST_GAIN = 0.03, 0.002
_SLOW_START = 4
_WITHOUT_VALIDATION = 2
_DISTILLATION_STEPS = 150


@dataclass
class Schedule:
    """A linear warm-up, a constant learning rate until validation stops improving, and a linear decay to 0.

    Training is counted in rounds. A round is one epoch, or several if the table is small. The first method
    that is trained determines `steady`, and the later ones then take the same number of steps. Early stopping
    allows at most `MOST_ROUNDS`. A fixed number of epochs has only the decay.

    Attributes:
        pass_steps: The number of optimisation steps in an epoch.
        round_passes: The number of epochs in a round.
        warm_up: The number of warm-up steps.
        steady: The number of rounds before the decay, or None while early stopping has not yet decided it.
        falling: The number of rounds of decay.
        history: The validation loss and accuracy after each round before the decay.
    """

    pass_steps: int
    round_passes: int
    warm_up: int
    steady: int | None
    falling: int
    history: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def of(cls, passes: int | None, pass_steps: int, validated: bool) -> "Schedule":
        """Build the schedule for a training run.

        Args:
            passes: A fixed number of epochs, over which the rate decays without warm-up. None for early
                stopping.
            pass_steps: The number of optimisation steps in an epoch.
            validated: Whether there is a validation split. Without one, a fixed length replaces early
                stopping.
        """
        if passes is not None:
            return cls(pass_steps, 1, 0, 0, passes)
        each = math.ceil(_LEAST_STEPS / pass_steps)
        warm_up = min(_MOST_WARM_UP, each * pass_steps // 4)
        return cls(pass_steps, each, warm_up, None if validated else _WITHOUT_VALIDATION, 1)

    @classmethod
    def for_distillation(cls, passes: int | None, pass_steps: int) -> "Schedule":
        """Build the schedule for distillation: `passes` epochs, or else 2, or more for few rows."""
        return cls.of(passes or max(2, math.ceil(_DISTILLATION_STEPS / pass_steps)), pass_steps, False)

    @property
    def rounds(self) -> int | None:
        """The total number of rounds, or None while early stopping has not yet decided it."""
        return None if self.steady is None else self.steady + self.falling

    def share(self, step: int) -> float:
        """Return the fraction of the peak learning rate to use at a step, counted from 0."""
        if step < self.warm_up:
            return (step + 1) / self.warm_up
        if self.steady is None:
            return 1
        return min(1, 1 - (step / (self.round_passes * self.pass_steps) - self.steady) / self.falling)

    def note(self, loss: float, accuracy: float, guessing: float) -> None:
        """Record a round's validation loss and accuracy, and start the decay if neither has improved enough.

        `guessing` is the loss of always predicting the class frequencies. A model that is not yet clearly
        better than that gets a few more rounds. The decay never starts after just one round, and always
        starts in time to end by `MOST_ROUNDS`.
        """
        self.history.append((loss, accuracy))
        if len(self.history) == 1:
            return
        losses, accuracies = zip(*self.history[:-1], strict=True)
        better = (
            loss < (1 - _LOSS_GAIN) * min(losses) - _LEAST_GAIN or accuracy > max(accuracies) + _LEAST_GAIN
        )
        # A model may take a few rounds to begin to learn at all.
        starting = min(loss, *losses) > (1 - _LOSS_GAIN) * guessing and len(self.history) < _SLOW_START
        if not (better or starting) or len(self.history) + self.falling == MOST_ROUNDS:
            self.steady = len(self.history)
