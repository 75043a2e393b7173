"""Self-contained HTML pages. Every value is escaped, so a user's text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pib_bench._util.terminal import figure
from pib_bench.reporting.entry_text import model_label
from pib_bench.reporting.tables import MEASURES

_TEMPLATES = Environment(
    loader=PackageLoader("pib_bench.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "MEASURES": MEASURES,
    "figure": figure,
    "model_label": model_label,
}


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
