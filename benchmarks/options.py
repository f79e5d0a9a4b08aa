"""The command line that the sections share."""

import argparse
import re
from collections.abc import Iterable


def section_parser(description: str | None, has_cases: bool = False) -> argparse.ArgumentParser:
    """Return a parser with `--scale`, and with `--only` for a section whose cases can run alone."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the made-up rows or seeds, for a trial")
    if has_cases:
        parser.add_argument("--only", nargs="+", metavar="PATTERN", help="the cases in whose name a regex is found")
    return parser


def chosen(names: Iterable[str], patterns: list[str] | None) -> list[str]:
    """Return the names that match any pattern, or all without patterns. A pattern that matches none is an error."""
    names = list(names)
    for pattern in patterns or ():
        if not any(re.search(pattern, name) for name in names):
            raise SystemExit(f"No case matches {pattern!r}. The cases are:\n" + "\n".join(names))
    return [name for name in names if any(re.search(pattern, name) for pattern in patterns or [""])]


def scaled(count: float, scale: float) -> int:
    return max(1, round(count * scale))
