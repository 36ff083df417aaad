"""10,000 simulated servers that boot together, and lose their API for ten minutes."""

from bench import chart
from bench.table import Table
from collectagent.config.settings import defaults
from tests.agent.fleet import FIRST_POLLS, Story, simulate

_MOST_PEAK = 3
_CHARTED = Story(change=400)
_OUTAGES = {
    "An outage, with nothing waiting": Story(),
    "With a change waiting": _CHARTED,
    "The same, but each request times out": Story(change=400, failure_takes=10),
    "The API is down at boot": Story(outage=(0, 600)),
    "It goes down before the first signal": Story(outage=(2, 602), change=300),
}


class PeerSchedule:
    """A model of os-collect-config 14.1.0's defaults: doubling from 1 s to 30 s, with no jitter."""

    def __init__(self, _chance):
        self._pause = 0.5

    def first(self, settings):
        return 0

    def after(self, outcome, settings):
        self._pause = min(2 * self._pause, settings.polling_interval)
        return self._pause


def run():
    headings = ("Busiest second: peer", "collectagent", "collectagent has converged after")
    table = Table("", *headings, "Target")
    for name, story in _OUTAGES.items():
        peer, ours = simulate(story, PeerSchedule), simulate(story)
        wait = ours.converged - story.outage[1]
        longest = 2 * story.settings.polling_interval
        table.judge(
            name,
            *(f"{load.peak():.1f} times" for load in (peer, ours)),
            f"{wait:.0f} s",
            target=f"{_MOST_PEAK} times, {longest:g} s",
            met=ours.peak() <= _MOST_PEAK and wait <= longest,
        )
        if story is _CHARTED:
            table.charts["fleet.svg"] = chart.draw(story, peer, ours, _MOST_PEAK)
    calm = Story(outage=(0, 0), end=400)
    for name, story, start in (
        (f"The first {FIRST_POLLS} s", calm, 0),
        ("A change for all, with no outage", calm._replace(change=200), FIRST_POLLS),
    ):
        peaks = (load.peak(start) for load in (simulate(story, PeerSchedule), simulate(story)))
        table.add(name, *(f"{peak:.1f} times" for peak in peaks), "", "")
    splayed = simulate(calm._replace(settings=defaults()._replace(splay=120)))
    table.add("The whole boot, with `splay: 2m`", "", f"{splayed.peak(0):.1f} times", "", "")
    return table
