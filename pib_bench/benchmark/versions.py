"""Resume an entry under the version of its protocol and the mix that it was begun with."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pib_bench._util.files import StrPath, slug
from pib_bench.errors import PibBenchError, option_name
from pib_bench.results.protocol import Protocol, released_protocols
from pib_bench.runs.entry_file import DEFAULT_FOLDER, mix_of, read_entry

_log = logging.getLogger(__name__)


class Begun(NamedTuple):
    """What an entry was begun with. `mix` is None but on a user's table."""

    protocol: Protocol
    mix: str | None


def begun_versions(asked: StrPath | Protocol, model: str, output: Path | None) -> dict[Path, Begun]:
    """Find entries under an earlier version of a protocol that was asked for by its name alone.

    They are the named `output` or, without one, the model's unfinished entries in the default folder.
    """
    if not (earlier := [protocol for protocol in released_protocols() if protocol.name == asked][:-1]):
        return {}
    paths: Iterable[Path] = [output] if output else DEFAULT_FOLDER.glob(f"{slug(model)}*.{asked}*.json")
    found = {}
    for path in paths:
        with suppress(PibBenchError):
            entry = read_entry(path)
            begun = (entry.protocol.name.removesuffix("-own").removesuffix("-table"), entry.protocol.version)
            for protocol in earlier:
                if begun == (protocol.name, protocol.version) and (output or entry.partial):
                    found[path] = Begun(protocol, mix_of(entry))
    return found


def begun_mix(output: Path) -> str | None:
    """Return `paper`, with a warning, if the output holds an entry under that mix."""
    with suppress(PibBenchError):
        if mix_of(read_entry(output)) == "paper":
            _log.warning(
                "%s",
                f"{output} was made with {option_name('mix', 'paper')}, and goes on as that. "
                f"To measure the data as it is, choose another {option_name('output')}.",
            )
            return "paper"
    return None
