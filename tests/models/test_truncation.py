"""Cached results are never reused for texts that were truncated differently."""

import pytest

from helpers import reproducible_results, reviews, write_csv
from pib_bench import Evaluation, evaluate, predict
from tiny_models import save_tiny


@pytest.mark.parametrize(
    "measure",
    [
        lambda model, **data: reproducible_results(evaluate(model, protocol="smoke", save=False, **data)),
        lambda model, **data: predict(model, **data).models[0].tasks,
    ],
)
def test_the_cache_tells_truncation_lengths_and_sides_apart(measure, new_cache):
    table = write_csv("rows.csv", [("the king of the nun . " * 3 + text, y) for text, y in reviews()])

    def run(limit, side="right"):
        model = save_tiny("bert", f"{limit}-{side}", model_max_length=limit, truncation_side=side)
        return measure(model, data=table, spurious_regex="often", workers=1, quiet=True)

    truncated_right = run(19)
    truncated_left = run(19, "left")
    untruncated = run(512)
    new_cache()
    assert truncated_right != truncated_left
    assert untruncated not in (truncated_right, truncated_left)
    assert run(512) == untruncated


def test_runs_that_the_first_release_may_have_truncated_are_not_reused(bert, cache):
    options = {"data": write_csv("a.csv", reviews()), "spurious_regex": "often", "mix": "paper"}
    options |= {"protocol": "smoke", "save": False, "quiet": True}
    entry = evaluate(bert, **options)
    assert not Evaluation(bert, **options).pending
    (cache / "table-runs").rename(cache / "runs")
    assert len(Evaluation(bert, **options).pending) == len(entry.runs)
