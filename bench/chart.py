"""Draws the README's chart: each program's time with no cache, and with a warm Kiln."""

from xml.sax.saxutils import escape

WIDTH, LEFT, LONGEST, TOP, ROW, BAR = 640, 84, 480, 58, 40, 14
SERIES = (("no cache", "#9aa4af"), ("with Kiln, in a new directory", "#d9622b"))


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR}" fill="{colour}"/>'


def startup_chart(seconds: dict[str, tuple[float, float]]) -> str:
    """An SVG with a background of its own, so that it reads on light and dark pages."""
    height = TOP + ROW * len(seconds)
    scale = LONGEST / max(max(pair) for pair in seconds.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="12" fill="#24292f">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        _text(LEFT, 20, "Seconds for a short program, from start to end", ' font-weight="bold"'),
    ]
    for number, (name, colour) in enumerate(SERIES):
        x = LEFT + 100 * number
        parts += [_bar(x, 30, BAR, colour), _text(x + BAR + 5, 41, name)]
    for row, (name, pair) in enumerate(sorted(seconds.items(), key=lambda it: -it[1][0])):
        y = TOP + ROW * row
        parts.append(_text(LEFT - 8, y + BAR + 4, name, ' text-anchor="end"'))
        for value, (_, colour) in zip(pair, SERIES, strict=True):
            width = value * scale
            parts += [_bar(LEFT, y, width, colour), _text(LEFT + width + 5, y + 11, f"{value:.1f}")]
            y += BAR + 1
    return "\n".join([*parts, "</svg>\n"])
