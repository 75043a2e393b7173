"""Compute the metrics that `fix` reports, from each method's predictions."""

from typing import Any

from pib_bench.shortcuts.fix.methods import Answers, Trained
from pib_bench.shortcuts.fix.result import FixChange, FixMethod, FixTrade, Method
from pib_bench.shortcuts.fix.scoring import Scorer, overall_shares
from pib_bench.shortcuts.fix.table import FixTable
from pib_bench.stats.proportions import paired_proportion_difference


def fix_figures(table: FixTable, trained: Trained) -> dict[str, Any]:
    """Score every method, and compare it with ordinary fine-tuning and with the user's original model.

    Returns:
        The fields of `Fix` that hold metrics, by their names.
    """
    (validation, test), challenges = table.held_out, table.challenges
    shares = overall_shares(test.rows, test.rows if table.own.given_splits else table.own.placed)
    scorer, classes = Scorer(validation, test, shares), [*table.names.values(), ""]
    right = {method: test.marks(answers.test) for method, answers in trained.answers.items()}

    def scored(answers: Answers) -> FixMethod:
        marks = test.marks(answers.test)
        found = scorer.method(validation.marks(answers.validation), marks)
        tested = {placed.row.place: mark for placed, mark in zip(test.rows, marks, strict=True)}
        found.challenge = challenges.score([classes[n] for n in answers.challenge], table.links, tested)
        if answers is not trained.answers["plain"]:
            found.worst_change, found.accuracy_change = scorer.changes(right["plain"], marks)
        if "original" in right and answers is not trained.answers["original"]:
            found.worst_over_original, found.accuracy_over_original = scorer.changes(right["original"], marks)
        return found

    def challenged(answers: Answers) -> list[bool]:
        pairs = zip(answers.challenge, challenges.rows, strict=True)
        return [classes[answer] == challenges.labels.name(row.label) for answer, row in pairs]

    methods, chosen = {name: scored(answers) for name, answers in trained.answers.items()}, trained.chosen
    credit = None if chosen in ("plain", "control") else scorer.changes(right["control"], right[chosen])[0]
    # `last_layer` is never credited, since it is fitted on validation rows that the control does not train
    # on.
    leans = chosen != "last_layer" and test.leans(trained.answers["plain"].test, table.sides)
    before: Method = "original" if "original" in methods else "plain"
    challenge_change = None
    if challenges.rows and before != chosen:
        now, then = (challenged(trained.answers[name]) for name in (chosen, before))
        gain = paired_proportion_difference(now, then, challenges.groups)
        challenge_change = FixChange(difference=gain.value, interval=gain.interval)
    return {
        "shares": shares,
        "left_out": table.own.table.left_out_counts,
        "methods": methods,
        "baseline": scored(trained.baseline),
        "chosen": chosen,
        "over_control": credit,
        "credited": bool(leans and credit and credit.interval[0] > 0),
        "challenge_change": challenge_change,
        "trade": [
            FixTrade(max_loss=bound, worst_accuracy=scorer.worst(marks)[0], accuracy=scorer.overall(marks))
            for bound, answers in trained.trade.items()
            if (marks := test.marks(answers))
        ],
    }
