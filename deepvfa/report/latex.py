"""Renders tables as LaTeX."""

from collections.abc import Sequence

from deepvfa.report.tables import EDGE_MARK, INCOMPLETE_MARK, SELECTED_MARK, Cell, Table

MARK_SYMBOLS = {SELECTED_MARK: "*", EDGE_MARK: r"\wedge", INCOMPLETE_MARK: r"\sim"}
ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # at the start of a row, these would be arguments of \\
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def render_latex(tables: Sequence[Table]) -> str:
    """Return a `table` environment for each of `tables`."""
    return "\n\n".join(["% Requires \\usepackage{booktabs}.", *map(_render_table, tables)]) + "\n"


def _render_table(table: Table) -> str:
    notes = [f"{_render_marks(mark)}{_escape_text(note)}" for mark, note in table.list_notes()]
    caption = " ".join([_escape_text(f"{table.title}. {table.caption}"), *notes])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{'l' * len(table.header)}}}",
        r"\toprule",
        " & ".join(map(_escape_text, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_render_cell, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _render_cell(cell: Cell) -> str:
    text = _render_numbers(cell.text) if cell.is_number else _escape_text(cell.text)
    text = (rf"\textbf{{{text}}}" if cell.is_best else text) + _render_marks(cell.marks)
    return rf"{text} {{\scriptsize {_render_numbers(cell.interval)}}}" if cell.interval else text


def _render_numbers(text: str) -> str:
    return text.replace("-", "$-$").replace("inf", r"$\infty$").replace("$$", "")


def _render_marks(marks: str) -> str:
    return f"$^{{{''.join(f'{{{MARK_SYMBOLS[mark]}}}' for mark in marks)}}}$" if marks else ""


def _escape_text(text: str) -> str:
    """Return LaTeX that prints `text` literally, on one line."""
    return "".join(character if character.isprintable() else " " for character in text).translate(ESCAPES)
