"""Self-contained HTML pages. Every value is escaped, so a user's text stays text."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from pib_bench._util.formatting import format_optional
from pib_bench._util.outputs import file_matching
from pib_bench.errors import escape_controls
from pib_bench.reporting import terms

# The address behind each link at the top of a page.
Navigation = Mapping[str, str]
A_PAGE = file_matching(rb"^<!doctype html>.{0,600}<title>[^<]*pib-bench", "a page of pib-bench")
_TEMPLATES = Environment(
    loader=PackageLoader("pib_bench.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "figure": format_optional,
    "navigation": None,
    "superseded": False,
    "own_examples": False,
    "terms": terms,
}


def render(template: str, **values: object) -> str:
    return escape_controls(_TEMPLATES.get_template(template).render(values))
