"""Print an explanation, write its JSON and draw its figure."""

from pathlib import Path
from typing import TypeVar

from pib_bench.explain.display import report_of
from pib_bench.explain.figures import figure_of
from pib_bench.explain.options import Options
from pib_bench.explain.results import Explanation, TunedExplanation
from pib_bench.files import free_output, require_writable_folder, slug, write_text
from pib_bench.plotting import figure_file, save_figure, styled
from pib_bench.runner.progress import Reporter
from pib_bench.stable import digest

Result = TypeVar("Result", bound=Explanation)
DEFAULT_FOLDER = Path("results", "explain")
_NEUTRAL = ("figure", "quiet", "workers")


class Delivery:
    """Made before the work, so that a bad path costs no time."""

    def __init__(self, options: Options, *choices: object) -> None:
        # So that two different explanations never share a default name.
        settings = sorted((name, str(value)) for name, value in options.items() if name not in _NEUTRAL)
        self._identity = digest([settings, *map(str, choices)])[:6]
        output, figure = options.get("output"), options.get("figure")
        if output is None:
            require_writable_folder(DEFAULT_FOLDER)
        self._output = None if output is None else free_output(output, Explanation, "an explanation")
        self._figure = None if figure is None else figure_file(figure)
        self.reporter = Reporter(options.get("quiet", False))

    def __call__(self, result: Result) -> Result:
        path = self._output or _default_path(result, self._identity)
        write_text(path, result.model_dump_json(indent=1) + "\n")
        self.reporter.result(report_of(result))
        if self._figure:
            with styled():
                save_figure(figure_of(result), self._figure)
        self.reporter.wrote(*filter(None, (path, self._figure)))
        return result


def _default_path(result: Explanation, identity: str) -> Path:
    parts = [slug(result.model), *(["random"] if result.random_init else []), slug(result.source)]
    if isinstance(result, TunedExplanation):
        parts += [result.tuning.protocol, f"rate-{result.tuning.rate:g}"]
    return DEFAULT_FOLDER / ".".join([*parts, result.method, identity, "json"])
