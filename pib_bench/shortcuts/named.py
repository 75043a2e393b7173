"""Collect the shortcuts that a user names, through `spurious_*` options or a result of `scan` or `check`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from pib_bench._util.files import read_text, user_path
from pib_bench._util.keywords import with_defaults
from pib_bench.config import ClassifierOptions, SeveralShortcutsOptions
from pib_bench.data.multi_label import label_text
from pib_bench.data.source import SHORTCUT_OPTIONS, Shortcut, Source, as_list, each_shortcut, table_source
from pib_bench.errors import PibBenchError, option_name
from pib_bench.shortcuts.check.result import CheckSearch
from pib_bench.shortcuts.scan.result import Scan
from pib_bench.shortcuts.table_row import printable_excerpt

MAX_SHORTCUTS = 50
_RESULTS: TypeAdapter[Scan | CheckSearch] = TypeAdapter(Scan | CheckSearch)


def classifier_source(data: object, options: ClassifierOptions, to_mitigate: bool) -> Source:
    """Validate the table's options for `check` or `fix`, and return them with the shortcuts that they name.

    Args:
        data: The user's table.
        options: The command's options.
        to_mitigate: Whether the caller is `fix`. That needs at least one shortcut, and the option `pick` if a
            stored result lists several cues.
    """
    each = each_shortcut(with_defaults(SeveralShortcutsOptions, dict(options))).values()
    typed = [Shortcut.of(keywords, options["positive"], number) for number, keywords in enumerate(each, 1)]
    shortcuts = [shortcut for shortcut in typed if shortcut]
    if options["shortcuts"] is not None:
        shortcuts += _from_result(options["shortcuts"], as_list(options["pick"]), to_mitigate)
    elif as_list(options["pick"]):
        raise PibBenchError(f"{option_name('pick')} goes with {option_name('shortcuts')}.")
    shortcuts = list({shortcut.name: shortcut for shortcut in shortcuts}.values())
    if len(shortcuts) > MAX_SHORTCUTS:
        raise PibBenchError(f"Name at most {MAX_SHORTCUTS} shortcuts, not {len(shortcuts):,}.")

    reading: Any = {
        name: value for name, value in options.items() if name not in (*SHORTCUT_OPTIONS, "positive")
    }
    for shortcut in shortcuts:
        # This raises if the shortcut's options are incomplete.
        table_source(data, reading | shortcut.keywords)
    source = table_source(data, reading, needs_shortcut=to_mitigate and not shortcuts)
    return replace(
        source, shortcuts=tuple(shortcuts), positive=tuple(map(label_text, as_list(options["positive"])))
    )


def storable(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options without any Python function, which JSON cannot store."""
    return {name: value for name, value in keywords.items() if not callable(value)}


def _from_result(given: object, picked: Sequence[int], to_mitigate: bool) -> list[Shortcut]:
    """Take shortcuts from a result of `scan` or `check`: those `picked` (counted from 1), or else all."""
    result = given if isinstance(given, Scan | CheckSearch) else _read(given)
    found = []
    for cue in result.candidates if isinstance(result, Scan) else result.findings:
        keywords = {name: value for name, value in cue.keywords.items() if name in SHORTCUT_OPTIONS}
        labels = tuple(map(str, as_list(cue.keywords.get("positive", cue.label))))
        found.append(Shortcut(cue.feature, keywords, labels, is_stored=True))
    unstored = [shortcut.name for shortcut in found if not shortcut.keywords]
    if unstored:
        raise PibBenchError(
            f"A result cannot hold a function, so {option_name('shortcuts')} cannot name {unstored[0]}."
        )
    if not found:
        raise PibBenchError(f"The result in {option_name('shortcuts')} lists no cue.")
    wrong = [number for number in picked if number not in range(1, len(found) + 1)]
    if wrong:
        raise PibBenchError(f"{option_name('pick')} is from 1 to {len(found)} here, not {wrong[0]!r}.")
    if to_mitigate and not picked and len(found) > 1:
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
