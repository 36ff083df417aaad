"""What a part of the bench reports: a Markdown table, and the targets that it missed."""

import statistics
import sys


class Table:
    def __init__(self, *headings):
        self._lines = [headings, ["---"] * len(headings)]
        self.missed = []
        self.charts = {}  # SVG, by file name.

    def add(self, *cells):
        self._lines.append(cells)
        print(*cells, sep=" | ", file=sys.stderr)  # A later row may take minutes, or fail.

    def judge(self, *cells, target, met):
        self.add(*cells, f"{target}: {'met' if met else '**missed**'}")
        if not met:
            self.missed.append(cells[0])

    def compare(self, name, ours, yardstick, most):
        figures = map(figure, (ours, yardstick, ours / yardstick))
        self.judge(name, *figures, target=f"at most {most}", met=ours <= most * yardstick)

    def __str__(self):
        return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in self._lines)


def spread(samples, unit):
    """The median, with the lower and upper quartiles."""
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return f"{figure(median)} {unit} ({figure(low)} to {figure(high)})"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
