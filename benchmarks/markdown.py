"""Tables as the manual shows them."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row as soon as it is known, and then a blank line."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def with_rows(table: str, update: str) -> str:
    """`table` with the rows of `update` in place of those that have the same first two cells, or else at its end.

    Rows that were measured under other columns cannot be kept.
    """
    old, new = table.splitlines(), update.splitlines()
    kept = old[2:] if old[:1] == new[:1] else []
    return "\n".join([*new[:2], *{tuple(row.split("|")[1:3]): row for row in kept + new[2:]}.values()])
