"""Measure how often the model that `fix` selects loses more than `max_loss` of its accuracy on new rows.

The classifier is simulated. It uses both its evidence and a cue optimally, so that any mitigation costs
accuracy, and full mitigation costs more than the bound. On each simulated validation split, `fix`'s own
search chooses shifts by group and then tunes the thresholds, as it does for distillation.

docs/fix.md reports the results.
"""

import argparse
from itertools import product

import numpy as np
import torch

from pib_bench import ShortcutLabels
from pib_bench.data.folds import PlacedRow
from pib_bench.data.positive_label import Positive
from pib_bench.data.table import Row
from pib_bench.shortcuts.fix.held_out import Held
from pib_bench.shortcuts.fix.model import Reading
from pib_bench.shortcuts.fix.offsets import group_log_odds
from pib_bench.shortcuts.fix.selection import Candidate, Judge
from pib_bench.shortcuts.fix.thresholds import move_thresholds, shift_by_group

MAX_LOSS = 0.05
# The distance of each class's evidence from 0, in standard deviations.
SIGNALS = (0.5, 1.0)
VALIDATION_ROWS = (100, 300, 1000)
CUE_SHARES = np.array([0.1, 0.9])
LINK = Positive(0, frozenset("1"), ShortcutLabels(feature="cue", positive="1", negative="0", classes=["1"]))


def simulate(
    rng: np.random.Generator, rows: int, signal: float
) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
    """Draw the labels, the cues and the classifier's logits of some rows."""
    labels = rng.integers(2, size=rows)
    cues = rng.random(rows) < CUE_SHARES[labels]
    logits = np.log(np.where(cues[:, None], CUE_SHARES, 1 - CUE_SHARES))
    logits[:, 1] += 2 * signal * (signal * (2 * labels - 1) + rng.normal(size=rows))
    return labels, cues, torch.tensor(logits).float()


def measure_losses(signal: float, rows: int, tries: int) -> np.ndarray:
    """Return the accuracy that each try's selected model loses on 50,000 new rows."""
    rng = np.random.default_rng(0)
    new_labels, new_cues, new_logits = simulate(rng, 50_000, signal)
    log_odds = group_log_odds(new_labels[:2000], new_cues[:2000, None], 2)
    losses = []
    for _ in range(tries):
        labels, cues, logits = simulate(rng, rows, signal)
        table = [Row(("",), str(labels[n]), (bool(cues[n]),), group=str(n)) for n in range(rows)]
        held = Held([PlacedRow(row, LINK.partition(row), "validation") for row in table], "01", [LINK], rows)
        judge = Judge(held, "worst-group", Candidate("plain", 1, logits.argmax(1).tolist()))
        shift = shift_by_group(logits, log_odds, judge, MAX_LOSS)
        shifted = (logits + torch.tensor(shift(held.cues))).float()
        bias = move_thresholds(Reading(shifted, shifted), judge, MAX_LOSS, has_bias=True).bias
        before, after = new_logits, new_logits + torch.tensor(shift(new_cues[None])) + bias
        losses.append(np.subtract(*((one.argmax(1).numpy() == new_labels).mean() for one in (before, after))))
    return np.array(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=200)
    tries = parser.parse_args().tries
    print("| Signal | Validation rows | The bound holds | Mean loss, in points |")
    for signal, rows in product(SIGNALS, VALIDATION_ROWS):
        losses = measure_losses(signal, rows, tries)
        print(
            f"| {signal} | {rows:,} | {np.mean(losses <= MAX_LOSS):.1%} | {100 * losses.mean():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
