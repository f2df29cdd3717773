#!/usr/bin/env python3
"""Prints the table of failed requests in docs/performance.md as an SVG bar chart, with a panel for each handler."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HANDLERS = {"No handler": "#9aa0a6", "kubectl drain": "#e69f00", "last-call": "#0072b2"}
# In pixels.
NOTICES, LABELS, PANEL, BAR, ROW, TOP = 225, 275, 170, 130, 22, 40


@dataclass
class Row:
    workload: str
    notice: str
    # The most that failed in any run, for each handler.
    failed: list[int]


def rows() -> Iterator[Row]:
    lines = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in PAGE.read_text().splitlines())
    table = itertools.takewhile(bool, itertools.dropwhile(lambda cells: cells[2:] != list(HANDLERS), lines))
    for workload, notice, *ranges in itertools.islice(table, 2, None):
        yield Row(workload.replace("`", ""), notice, [int(cell.split()[-1]) for cell in ranges])


def text(x: int, y: int, words: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}">{words}</text>'


def shapes(table: list[Row]) -> Iterator[str]:
    most = max(max(row.failed) for row in table)
    yield text(10, TOP - 16, "Failed requests, at worst", "bold")
    for panel, (handler, colour) in enumerate(HANDLERS.items()):
        x = LABELS + panel * PANEL
        yield text(x, TOP - 16, handler, "bold")
        for index, row in enumerate(table):
            y, width = TOP + ROW * index, round(BAR * row.failed[panel] / most)
            yield f'<rect x="{x}" y="{y}" width="{width}" height="17" fill="{colour}"/>'
            yield text(x + width + 5, y + 13, str(row.failed[panel]))
    for index, row in enumerate(table):
        yield text(10, TOP + ROW * index + 13, row.workload) + text(NOTICES, TOP + ROW * index + 13, row.notice)


def main() -> None:
    table = list(rows())
    size = f'width="{LABELS + len(HANDLERS) * PANEL}" height="{TOP + ROW * len(table) + 10}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#202124">')
    print(f'<rect {size} fill="white"/>', *shapes(table), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
