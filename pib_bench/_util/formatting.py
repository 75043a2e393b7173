"""Format numbers for messages and tables."""

import math


def format_duration(seconds: float) -> str:
    """Format a duration in a unit that suits it, such as `45 s`, `12 min` or `2 h 5 min`."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 90:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60} min"


def pluralize(number: int, noun: str) -> str:
    """Join a number and a regular noun, such as `1 task` or `1,200 rows`."""
    ending = "" if number == 1 else "s"
    return f"{number:,} {noun}{ending}"


def percent(fraction: float) -> str:
    """Format a fraction as a percentage without trailing zeros."""
    return f"{100 * fraction:g}%"


def percent_rounded_down(fraction: float) -> str:
    """Format a percentage rounded down to a tenth, so that 99.96% is never shown as 100%."""
    return f"{math.floor(fraction * 1000 + 1e-6) / 10:g}%"


def format_optional(value: float | str | None, spec: str) -> str:
    """Apply a format specification such as `.1%`. A missing value is shown as a dash."""
    return "-" if value is None else format(value, spec)
