"""Turns benchmarks' output, on standard input, into one Markdown table.

A benchmark prints a line of tab-separated fields for each figure, and all else on standard error.
The fields are a name and a value for Kiln, for what it is compared with, and for the floor; the
most that Kiln / other may be, or else the least that other / Kiln may be; and the unit. Zero means
none. A floor with no value names an earlier figure, and is what that was compared with.
"""

import sys
from typing import NamedTuple

Measure = tuple[str, float]


class Figure(NamedTuple):
    kiln: Measure
    against: Measure
    floor: Measure = ("", 0)
    at_most: float = 0
    at_least: float = 0
    unit: str = "s"

    def print(self) -> None:
        print(*self.kiln, *self.against, *self.floor, *self[3:], sep="\t", flush=True)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def parse(line: str) -> Figure:
    *fields, at_most, at_least, unit = line.rstrip("\n").split("\t")
    kiln, against, floor = zip(fields[::2], map(float, fields[1::2]), strict=True)
    return Figure(kiln, against, floor, float(at_most), float(at_least), unit)


def shown(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{float(f'{value:.3g}'):g} {unit}"


def row(figure: Figure) -> list[str]:
    (what, ours), (peer, theirs), (floor, least), at_most, at_least, unit = figure
    ratio = theirs / ours if at_least else ours / theirs
    target = f"at least {at_least:g}" if at_least else f"at most {at_most:g}" if at_most else ""
    is_met = ratio >= at_least and ratio <= (at_most or ratio)
    return [
        what,
        shown(ours, unit),
        f"{peer}, {shown(theirs, unit)}",
        f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}",
        target + ("" if is_met else ": **missed**"),
        f"{floor}, {shown(least, unit)}" if least else "",
    ]


def main() -> None:
    figures = {figure.kiln[0]: figure for figure in map(parse, sys.stdin)}
    print("| Work | Kiln | Against | Ratio | Target | Floor |\n|---|---|---|---|---|---|")
    for figure in figures.values():
        if figure.floor[0] in figures:
            figure = figure._replace(floor=figures[figure.floor[0]].against)
        print("|", " | ".join(row(figure)), "|")


if __name__ == "__main__":
    main()
