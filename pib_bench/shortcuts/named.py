"""Collect the shortcuts that a user names, through `spurious_*` options or a result of `scan` or `check`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from pydantic import TypeAdapter, ValidationError

from pib_bench._util.files import read_text, user_path
from pib_bench._util.keywords import with_defaults
from pib_bench.config import ClassifierOptions, SeveralShortcutsOptions
from pib_bench.data.source import Source, each_shortcut, table_source
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.check.result import CheckSearch
from pib_bench.shortcuts.scan.result import Scan
from pib_bench.shortcuts.table_row import printable_excerpt

MOST_SHORTCUTS = 50
_WAYS = ("spurious_column", "spurious_regex", "spurious_function", "spurious_overlap", "spurious_in")
_RESULTS: TypeAdapter[Scan | CheckSearch] = TypeAdapter(Scan | CheckSearch)


class Named(NamedTuple):
    """A shortcut that the user has named.

    Attributes:
        name: Its description, such as `the pattern 'often'`.
        keywords: The `spurious_*` options that define where it holds.
        labels: The labels that it is said to predict. It is empty if they are to be found from the data.
        typed: True if it was given through options, and False if it was taken from a stored result.
    """

    name: str
    keywords: dict[str, Any]
    labels: tuple[str, ...]
    typed: bool = True


def named_shortcuts(data: object, options: ClassifierOptions, to_mend: bool) -> tuple[Source, list[Named]]:
    """Validate the table's options for `check` or `fix`, and list the shortcuts that they name.

    Args:
        data: The user's table.
        options: The command's options.
        to_mend: Whether the caller is `fix`. That needs at least one shortcut, and the option `pick` if a
            stored result lists several cues.

    Returns:
        The source from which to read the table, and the shortcuts.
    """
    given = options["positive"]
    positives = tuple(map(str, as_list(given)))
    split = each_shortcut(with_defaults(SeveralShortcutsOptions, {**options, "positive": None}))
    ways = [
        {way: found for way in _WAYS if (found := one.get(way)) not in (None, False)}
        for one in split.values()
    ]
    shortcuts = [Named(_name(way, number), way, positives) for number, way in enumerate(ways, start=1) if way]
    if options["shortcuts"] is not None:
        shortcuts += _from_result(options["shortcuts"], as_list(options["pick"]), to_mend)
    elif as_list(options["pick"]):
        raise PibBenchError(f"{option_name('pick')} goes with {option_name('shortcuts')}.")
    shortcuts = list({one.name: one for one in shortcuts}.values())
    if len(shortcuts) > MOST_SHORTCUTS:
        raise PibBenchError(f"Name at most {MOST_SHORTCUTS} shortcuts, not {len(shortcuts):,}.")
    if positives and not any(ways):
        raise PibBenchError(
            f"{option_name('positive')} goes with a named shortcut. Without one, each label is tried."
        )
    # A single label is passed on as `positive`, so that its other spellings are merged as in other commands.
    alone = as_list(given)[0] if len(positives) == 1 else None
    if len(shortcuts) == 1 and not positives:
        alone = next(iter(shortcuts[0].labels), None)
    reading: Any = {**options, **dict.fromkeys(_WAYS), "positive": alone}
    sources = [table_source(data, reading | one.keywords) for one in shortcuts]
    if len(sources) == 1:
        return sources[0], shortcuts
    marks = dict.fromkeys(one.mark_column for one in sources if one.mark_column is not None)
    source = table_source(data, reading, needs_shortcut=to_mend and not sources)
    return replace(source, other_columns=tuple(marks), several=tuple(sources)), shortcuts


def storable(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options without any Python function, which JSON cannot store."""
    return {name: value for name, value in keywords.items() if not callable(value)}


def as_list(given: Any) -> list[Any]:
    """Return an option's value as a list, whether it is None, a single value, or a list or tuple."""
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def _name(way: dict[str, Any], number: int) -> str:
    """Describe a shortcut from its `spurious_*` options. A function is named by its position, `number`."""
    if "spurious_regex" in way:
        where = f" in {way['spurious_in']!r}" if "spurious_in" in way else ""
        return f"the pattern '{way['spurious_regex']}'{where}"
    if "spurious_column" in way:
        return f"the column {way['spurious_column']!r}"
    return f"function {number}" if "spurious_function" in way else "the overlap of the two texts"


def _from_result(given: object, picked: Sequence[int], to_mend: bool) -> list[Named]:
    """Take shortcuts from a result of `scan` or `check`: those `picked` (counted from 1), or else all."""
    result = given if isinstance(given, Scan | CheckSearch) else _read(given)
    listed = result.candidates if isinstance(result, Scan) else result.findings
    found = [
        Named(one.feature, {way: one.keywords[way] for way in _WAYS if way in one.keywords}, labels, False)
        for one in listed
        if (labels := tuple(map(str, as_list(one.keywords.get("positive", one.label)))))
    ]
    if unstored := [one.name for one in found if not one.keywords]:
        raise PibBenchError(
            f"A result cannot hold a function, so {option_name('shortcuts')} cannot name {unstored[0]}."
        )
    if not found:
        raise PibBenchError(f"The result in {option_name('shortcuts')} lists no cue.")
    if wrong := [number for number in picked if number not in range(1, len(found) + 1)]:
        raise PibBenchError(f"{option_name('pick')} is from 1 to {len(found)} here, not {wrong[0]!r}.")
    if to_mend and not picked and len(found) > 1:
        choices = "; ".join(
            f"{number} for {printable_excerpt(one.name)}" for number, one in enumerate(found, start=1)
        )
        raise PibBenchError(
            f"Some of these cues may be true signs of a label, which a model should use. Say which are "
            f"shortcuts with {option_name('pick')}: {choices}."
        )
    return [found[number - 1] for number in picked] or found


def _read(name: object) -> Scan | CheckSearch:
    """Read the JSON file of a `scan`, or of a `check` that lists findings."""
    try:
        return _RESULTS.validate_json(read_text(user_path(cast(str, name))))
    except (ValidationError, TypeError) as error:
        raise PibBenchError(
            f"{option_name('shortcuts')} takes the JSON of `scan`, or of `check` with no shortcut named."
        ) from error
