"""Render self-contained HTML pages from the Jinja templates in `templates/`."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from pib_bench._util.formatting import format_optional
from pib_bench._util.outputs import file_matching
from pib_bench.errors import escape_controls
from pib_bench.reporting import terms

# The links at the top of a page: each link's text, and its URL.
Navigation = Mapping[str, str]
# Recognises a page that any release wrote, so that it may be replaced. Every page's title names pib-bench.
HTML_PAGE_TYPE = file_matching(rb"^<!doctype html>.{0,600}<title>[^<]*pib-bench", "a page of pib-bench")

_ENVIRONMENT = Environment(
    loader=PackageLoader("pib_bench.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Every template can use these, and a value that is passed to `render` overrides them.
_ENVIRONMENT.globals |= {
    # Formats a number that may be missing.
    "figure": format_optional,
    # The links above the page. Only the leaderboard's site has any.
    "navigation": None,
    # Whether to warn that the page is from an earlier version of its protocol.
    "superseded": False,
    # Whether the glossary describes the page's own `task` instead of the usual example.
    "own_examples": False,
    "terms": terms,
}


def render(template: str, **values: object) -> str:
    """Render a template to HTML. Markup and control characters in the values are escaped.

    Args:
        template: The name of a file in `templates/`.
        **values: The template's variables.
    """
    return escape_controls(_ENVIRONMENT.get_template(template).render(values))
