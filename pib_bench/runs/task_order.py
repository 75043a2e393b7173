"""The order in which the tasks' ladders run, so that the first few stand for all of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from pib_bench.results.parts import TaskInfo


def ladder_order(tasks: Mapping[str, TaskInfo]) -> list[str]:
    """Order an evaluation's tasks, the ranked ones first. It depends on no result, and on no given order."""
    ranked = {name for name, info in tasks.items() if info.built_in and not (info.synthetic or info.extended)}
    return [*spread_order(sorted(ranked)), *spread_order(sorted(tasks.keys() - ranked))]


def spread_order(names: Sequence[str]) -> list[str]:
    """Order tasks so that every prefix has about its share of each grammar, variant and kind of shortcut.

    The next task is the one whose strata are furthest below their shares. A tie goes to the earlier name.
    """
    totals = Counter(stratum for name in names for stratum in _strata(name))
    taken: Counter[tuple[str, str]] = Counter()
    order: list[str] = []

    def shortfall(name: str) -> int:
        # In whole numbers, so that no rounding breaks a tie.
        return sum((len(order) + 1) * totals[key] - len(names) * taken[key] for key in _strata(name))

    while left := [name for name in names if name not in order]:
        order.append(max(left, key=shortfall))
        taken.update(_strata(order[-1]))
    return order


def _strata(name: str) -> Iterable[tuple[str, str]]:
    """Read the grammar, variant and shortcut off a name such as `sva-hard-length` or `npi-tense`."""
    parts = name.split("-")
    return ("grammar", parts[0]), ("variant", "-".join(parts[:-1])), ("shortcut", parts[-1])
