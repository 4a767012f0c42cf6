"""Renders the report as one self-contained HTML page."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from deepvfa.report.tables import Cell, Table

METHODOLOGY_NOTE = (
    "Scores and curves are interquartile means (IQM) over seeds, with 95% bootstrap confidence intervals. "
    "A diverged run counts as the worst possible value."
)
STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: .25rem; overflow-wrap: anywhere; }
h2 { font-size: 1.3rem; margin: 2.5rem 0 .5rem; border-bottom: 2px solid #222; }
h3 { font-size: 1rem; margin: 1.75rem 0 .25rem; }
p { color: #555; max-width: 52rem; margin: .25rem 0 .5rem; }
nav a { margin-right: 1.25rem; color: #0072b2; }
img { max-width: 100%; zoom: 0.75; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: .5rem; }
th, td { padding: .25rem 1.5rem .25rem 0; text-align: left; border-bottom: 1px solid #ddd; }
th { border-color: #888; font-weight: 600; vertical-align: bottom; }
small { color: #666; white-space: nowrap; }
mark { background: none; color: #b34700; font-weight: bold; }
p.note { font-size: .85rem; margin: 0; }
"""


class Image(NamedTuple):
    title: str
    png: bytes
    caption: str


def render_html(title: str, sections: Mapping[str, Sequence[Table | Image]]) -> str:
    """Return the page. `sections` maps each heading to its contents."""
    links = "".join(f'<a href="#section-{index}">{heading}</a> ' for index, heading in enumerate(sections))
    elements = [f"<h1>{escape(title)}</h1>", f"<p>{METHODOLOGY_NOTE}</p>", f"<nav>{links}</nav>"]
    for index, (heading, items) in enumerate(sections.items()):
        elements.append(f'<h2 id="section-{index}">{heading}</h2>')
        for item in items:
            elements += [f"<h3>{escape(item.title)}</h3>"] if item.title != heading else []
            elements += [f"<p>{escape(item.caption)}</p>"] if item.caption else []
            elements.append(_render_table(item) if isinstance(item, Table) else _render_image(item))
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{STYLESHEET}</style>"
    )
    body = "\n".join(elements)
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def _render_image(image: Image) -> str:
    return f'<img alt="{escape(image.title)}" src="data:image/png;base64,{base64.b64encode(image.png).decode()}">'


def _render_table(table: Table) -> str:
    header = "".join(f"<th>{escape(name)}</th>" for name in table.header)
    rows = "\n".join(f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in table.rows)
    notes = "".join(f'<p class="note"><mark>{mark}</mark> {note}</p>' for mark, note in table.list_notes())
    return f"<div><table><tr>{header}</tr>\n{rows}</table></div>{notes}"


def _render_cell(cell: Cell) -> str:
    text = f"<strong>{escape(cell.text)}</strong>" if cell.is_best else escape(cell.text)
    marks = f"<mark>{cell.marks}</mark>" if cell.marks else ""
    return f"<td>{text}{marks}{f' <small>{cell.interval}</small>' if cell.interval else ''}</td>"
