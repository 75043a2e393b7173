"""How long `fix` trains, and at what share of the learning rate."""

import math
from dataclasses import dataclass, field

MOST_ROUNDS = 20
# One pass over a small table is too few steps to show whether training still helps.
_LEAST_STEPS = 50
_MOST_WARM_UP = 100
_LOSS_GAIN, _LEAST_GAIN = 0.03, 0.002
_SLOW_START = 4
_WITHOUT_VALIDATION = 2


@dataclass
class Schedule:
    """Rounds of `round_passes` passes: `steady` ones, then `falling` ones, in which the rate goes to 0.

    `steady` is None until `note` has seen validation stop improving. Later runs then take the same steps.
    """

    pass_steps: int
    round_passes: int
    warm_up: int
    steady: int | None
    falling: int
    # The loss and the accuracy on validation rows after each steady round.
    history: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def of(cls, passes: int | None, pass_steps: int, validated: bool) -> "Schedule":
        if passes is not None:
            return cls(pass_steps, 1, 0, 0, passes)
        each = math.ceil(_LEAST_STEPS / pass_steps)
        warm_up = min(_MOST_WARM_UP, each * pass_steps // 4)
        return cls(pass_steps, each, warm_up, None if validated else _WITHOUT_VALIDATION, 1)

    @property
    def rounds(self) -> int | None:
        return None if self.steady is None else self.steady + self.falling

    def share(self, step: int) -> float:
        """Return the share of the learning rate at a step, counted from 0."""
        if step < self.warm_up:
            return (step + 1) / self.warm_up
        if self.steady is None:
            return 1
        return min(1, 1 - (step / (self.round_passes * self.pass_steps) - self.steady) / self.falling)

    def note(self, loss: float, accuracy: float, guessing: float) -> None:
        """Take in a round's result on validation rows. `guessing` is the loss of the labels' shares."""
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
