"""Read the option `data` with the reader that suits it: a file, a folder, a Hub id or an in-memory table."""

import os
from pathlib import PurePath

from pib_bench._util.files import user_path
from pib_bench.data.files import is_table_file, read_file
from pib_bench.data.frames import read_frame
from pib_bench.data.repositories import read_folder, read_hub
from pib_bench.data.source import Source
from pib_bench.data.table import Table
from pib_bench.errors import PibBenchError, option_name

IN_MEMORY = "The data"


def read_split(source: Source) -> Table:
    """Read one split of the user's data: the one that the option `data_split` names, or else `train`.

    A name is taken for a Hub id only if no such path exists and it lacks the suffix of a table file.
    """
    if not isinstance(source.options["data"], str | os.PathLike):
        return read_frame(source.options["data"], source, IN_MEMORY)
    # A Hub id must keep its forward slash, which a `Path` on Windows would turn into a backslash.
    name = (
        source.options["data"]
        if isinstance(source.options["data"], str)
        else PurePath(source.options["data"]).as_posix()
    )
    if not name:
        raise PibBenchError(f"{option_name('data')} is empty. Name a file, a folder or a Hub dataset.")
    path = user_path(name)
    if os.path.isdir(path):  # noqa: PTH112 - `Path` raises at a name that is too long.
        return read_folder(path, source)
    if os.path.exists(path) or is_table_file(path):  # noqa: PTH110
        return read_file(path, source)
    return read_hub(name, source)
