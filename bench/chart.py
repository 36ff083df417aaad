"""The fleet's request rate as SVG: one panel for each schedule, on the same axes."""

import math

from tests.agent.fleet import FIRST_POLLS, SERVERS

_WIDTH, _LEFT, _RIGHT = 860, 64, 104
_TOP, _PANEL, _GAP = 64, 170, 44
_LOWEST, _HIGHEST = 10, 20_000


def draw(story, peer, ours, most_peak):
    height = _TOP + 2 * (_PANEL + _GAP)
    title = f"Requests in each second from {SERVERS:,} servers that boot together (log scale)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        'font-family="sans-serif" font-size="12">',
        f"<title>{title}</title>",
        _box(0, 0, _WIDTH, height, "#fff"),
        _text(_LEFT, 24, title, 'font-size="15" font-weight="bold"'),
        *_panel(_TOP, "os-collect-config's schedule", "#c2571a", story, peer, most_peak),
        *_panel(_TOP + _PANEL + _GAP, "collectagent", "#1f6fb2", story, ours, most_peak),
        _text(_WIDTH / 2, height - 8, "minutes after boot", 'text-anchor="middle"'),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _panel(top, name, colour, story, load, most_peak):
    def x(second):
        return _LEFT + second / story.end * (_WIDTH - _LEFT - _RIGHT)

    def y(rate):
        share = math.log(max(rate, _LOWEST) / _LOWEST) / math.log(_HIGHEST / _LOWEST)
        return top + _PANEL * (1 - share)

    def rule(rate, style):
        return f'<path d="M{x(0):.1f} {y(rate):.1f}H{x(story.end):.1f}" {style}/>'

    down, up = story.outage
    for start, end in ((0, FIRST_POLLS), story.outage):
        yield _box(x(start), top, x(end) - x(start), _PANEL, "#eee")
    yield _text(x(FIRST_POLLS) + 3, top + 11, "first polls")
    label = "the API is down, and a change is made"
    yield _text(x((down + up) / 2), top + 11, label, 'text-anchor="middle"')
    yield _text(_LEFT, top - 8, name, 'font-weight="bold"')
    for rate in (10, 100, 1000, 10_000):
        yield rule(rate, 'stroke="#ddd"')
        yield _text(_LEFT - 6, y(rate) + 4, f"{rate:,}", 'text-anchor="end"')
    for second in range(0, int(story.end) + 1, 120):
        yield _text(x(second), top + _PANEL + 15, second // 60, 'text-anchor="middle"')
    points = " ".join(f"{x(s):.1f},{y(load.requests[s]):.0f}" for s in range(int(story.end)))
    yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.2"/>'
    for factor, label in ((1, "steady"), (most_peak, f"{most_peak} times steady")):
        yield rule(factor * load.steady, 'stroke="#333" stroke-dasharray="3 4"')
        yield _text(x(story.end) + 6, y(factor * load.steady) + 4, label)


def _box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="#222" {style}>{words}</text>'
