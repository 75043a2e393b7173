"""Check where an explanation will be written, and then save it, print it and plot it."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pib_bench._util.files import require_writable_folder, slug, write_text
from pib_bench._util.hashing import digest
from pib_bench._util.keywords import options_of
from pib_bench._util.outputs import Outputs, json_file_of, require_saving
from pib_bench.config import ExplainOptions, TableOptions
from pib_bench.errors import require_positive
from pib_bench.explain.explanation import Explanation
from pib_bench.explain.fine_tuning import TunedExplanation, rate_as_float
from pib_bench.reporting.explain.common import View, describe_explanation, save_plot
from pib_bench.reporting.plotting import claim_figure_file
from pib_bench.reporting.terminal import Printer

Result = TypeVar("Result", bound=Explanation)
DEFAULT_FOLDER = Path("results", "explain")
# These options are left out of the hash in the default file name. They do not affect the result, except for
# `tokenizer`, which goes with a model in memory, whose hash is random anyway.
_UNHASHED_OPTIONS = ("figure", "quiet", "workers", "save", "tokenizer")


class ExplanationOutput:
    """The output files of one call of a method. Create it before any work, so that a bad path fails early.

    Args:
        model: The model, as the user gave it.
        rows: The method's `rows` argument, which must be positive or None.
        options: The method's options, with their defaults filled in.
        **arguments: The method's other arguments that affect its result, and so its default file name.
    """

    def __init__(self, model: object, rows: int | None, options: ExplainOptions, **arguments: object) -> None:
        require_positive(rows, "rows")
        self._save = options["save"]
        require_saving(options["output"], self._save)
        if options["output"] is None and self._save:
            require_writable_folder(DEFAULT_FOLDER)
        outputs = Outputs(options.get("data"), options.get("test_data"), arguments.get("data"))
        self._json_path = outputs.optional(options["output"], json_file_of(Explanation, "an explanation"))
        self._figure_path = (
            None if options["figure"] is None else claim_figure_file(outputs, options["figure"])
        )
        self._printer = Printer(options["quiet"])
        self._settings_hash = _hash_settings(model, rows, {**options}, arguments)

    def default_path(self, result: Explanation) -> Path:
        """Return a path in `results/explain/` that names the model, the data and the method, with a hash."""
        parts = [slug(result.model)]
        if result.random_init:
            parts.append("random")
        parts.append(slug(result.source))
        if isinstance(result, TunedExplanation):
            tuning = result.tuning
            version_suffix = f"-{tuning.protocol_version}" if tuning.protocol_version > 1 else ""
            parts += [tuning.protocol + version_suffix, f"rate-{tuning.rate:g}"]
        short_hash = self._settings_hash
        if result.table:
            short_hash = digest([short_hash, result.table.model_dump(exclude={"notes", "warnings"})])[:8]
        return DEFAULT_FOLDER / ".".join([*parts, result.method, short_hash, "json"])

    def save_and_show(self, result: Result, view: View[Result]) -> Result:
        """Write the JSON file, print the result and save its plot, as far as the options ask. Return it."""
        json_path = None
        if self._save:
            json_path = self._json_path or self.default_path(result)
            write_text(json_path, result.model_dump_json(indent=1) + "\n")
        self._printer.show(*describe_explanation(result, view))
        if self._figure_path:
            save_plot(result, view, self._figure_path)
        self._printer.wrote(json_path, self._figure_path)
        return result


def _hash_settings(
    model: object, rows: int | None, options: Mapping[str, Any], arguments: Mapping[str, object]
) -> str:
    """Return the short hash that makes a result's default file name unique.

    It covers the model's name and the options, except those of a user's table and those that change no
    result. For a model in memory it is random.
    """
    # A model in memory may be trained further between two calls, so each call gets a new name.
    model_name = str(model) if isinstance(model, str | os.PathLike) else uuid.uuid4().hex
    # A table is identified later by the hash of its rows, since a file can change and a DataFrame prints only
    # a few of them.
    excluded = {*_UNHASHED_OPTIONS, *options_of(TableOptions)}
    settings = {key: value for key, value in options.items() if key not in excluded}
    if "rate" in settings:
        settings["rate"] = rate_as_float(settings["rate"])
    settings.update(arguments)
    sorted_settings = sorted((key, str(value)) for key, value in settings.items() if value is not None)
    return digest([sorted_settings, model_name, str(rows)])[:6]
