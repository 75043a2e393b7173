"""Self-contained HTML pages. Every value is escaped, so a user's text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pib_bench.results.display import MEASURES, interval_of, model_label
from pib_bench.terminal import figure

_TEMPLATES = Environment(
    loader=PackageLoader("pib_bench"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "MEASURES": MEASURES,
    "figure": figure,
    "interval_of": interval_of,
    "model_label": model_label,
}


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
