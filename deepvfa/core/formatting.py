"""Plain-text tables for the terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return `header` and `rows` as left-aligned columns, separated by two spaces."""
    # The header is passed as a row because tabulate adds padding to `headers`.
    cells = [list(map(_escape_control_characters, row)) for row in [header, *rows]]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, preserve_whitespace=True)


def _escape_control_characters(text: str) -> str:
    """Return `text` with unprintable characters escaped, so that a run's name cannot inject terminal commands."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
