#!/usr/bin/env python3
"""Prints the outage table of docs/performance.md as an SVG bar chart, with a panel for each measure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
MEASURES = ["Failed requests", "Pods killed", "Work lost, seconds"]
COLOURS = {"none": "#9aa0a6", "kubectl drain": "#e69f00", "last-call": "#0072b2"}
# In pixels.
LABELS, PANEL, BAR, ROW, TOP = 190, 200, 140, 22, 40


@dataclass
class Run:
    notice: str
    handler: str
    values: list[int]


def runs() -> Iterator[Run]:
    notice = ""
    for line in PAGE.read_text().splitlines():
        cells = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        if len(cells) > 1 and cells[1] in COLOURS:
            notice = cells[0] or notice
            numbers = [re.split(r"[^\d,]", cell)[0] for cell in cells[2 : 2 + len(MEASURES)]]
            yield Run(notice, cells[1], [int(number.replace(",", "")) for number in numbers])


def text(x: int, y: int, words: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}">{words}</text>'


def shapes(rows: list[Run]) -> Iterator[str]:
    for panel, measure in enumerate(MEASURES):
        yield text(LABELS + panel * PANEL, TOP - 16, measure, "bold")
    for index, run in enumerate(rows):
        y = TOP + ROW * (index + index // len(COLOURS))
        if index % len(COLOURS) == 0:
            yield text(10, y + 13, f"{run.notice} notice", "bold")
        yield text(100, y + 13, "no handler" if run.handler == "none" else run.handler)
        for panel, value in enumerate(run.values):
            x, width = LABELS + panel * PANEL, round(BAR * value / max(row.values[panel] for row in rows))
            yield f'<rect x="{x}" y="{y}" width="{width}" height="17" fill="{COLOURS[run.handler]}"/>'
            yield text(x + width + 5, y + 13, str(value))


def main() -> None:
    rows = list(runs())
    size = f'width="{LABELS + len(MEASURES) * PANEL}" height="{TOP + ROW * (len(rows) + len(rows) // len(COLOURS))}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#202124">')
    print(f'<rect {size} fill="white"/>', *shapes(rows), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
