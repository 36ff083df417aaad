"""Mustache beyond the language itself: its limits, lone tags, and text that is in no file."""

import signal
import tracemalloc

import pytest

from collectagent.errors import TemplateError
from collectagent.system.control import Control
from collectagent.templates import mustache

HOSTS = {"hosts": [{"ip": f"10.0.0.{n}"} for n in range(500)], "big": "x" * 2**20}
ENDLESS = "{{#hosts}}" * 5 + "{{/hosts}}" * 5


def expand(text, context, name, *, control=None, timeout=60):
    return mustache.Engine(None, control, timeout).expand(text, context, name).decode()


def test_text_is_expanded_and_errors_use_its_name():
    assert expand("{{a}} <{{b}}>{{>part}}", {"a": [1], "b": "&"}, "motd") == "[1] <&>"
    with pytest.raises(TemplateError, match=r"^motd, line 2: the section"):
        expand("\n{{#a}}", {}, "motd")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{#a}} \n{{.}}\n  {{/a}}\t \nend", "1\n2\nend"),
        ("{{^b}} \r\nx\r\n{{/b}} ", "x\r\n"),
        ("{{! note }}  \n{{=<% %>=}} \n<%#a%> \nx\n<%/a%> \n", "x\nx\n"),
        ("{{#a}} x{{/a}} \n", " x x \n"),
        ("x {{#a}} \n{{/a}}", "x  \n \n"),
        ("{{a}} \n{{{a}}} \n{{&a}} \n", "[1, 2] \n" * 3),
    ],
)
def test_spaces_after_a_lone_tag_go_with_its_line_and_others_stay(text, expected):
    assert expand(text, {"a": [1, 2]}, "x") == expected


@pytest.mark.parametrize(
    "text",
    [
        "{{#hosts}}{{#hosts}}" + "x" * 1000 + "{{/hosts}}{{/hosts}}",
        "{{#hosts}}{{big}}{{/hosts}}",
        "{{big}}" * 500,
    ],
    ids=["text", "a value in a section", "values in a row"],
)
def test_output_is_refused_as_soon_as_it_passes_the_limit(text):
    tracemalloc.start()
    try:
        with pytest.raises(TemplateError, match="output of x is larger than the limit of 32 MiB"):
            expand(text, HOSTS, "x")
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


def test_the_limit_is_in_bytes_and_all_of_it_can_be_used():
    text = "{{#n}}{{#n}}{{v}}{{/n}}{{/n}}"
    assert len(expand(text, {"n": [1, 2], "v": "x" * 2**23}, "x")) == 2**25
    with pytest.raises(TemplateError, match="larger than the limit"):
        expand(text, {"n": [1, 2], "v": "é" * 2**23}, "x")


def test_sections_that_print_nothing_run_out_of_time():
    with pytest.raises(TemplateError, match=r"x timed out after 0\.05 s"):
        expand(ENDLESS, HOSTS, "x", timeout=0.05)


def test_a_stop_is_heard_while_rendering():
    control = Control()
    control.beat = lambda: signal.raise_signal(signal.SIGTERM)
    with control.listening(), pytest.raises(TemplateError, match="because the agent stopped"):
        expand(ENDLESS, HOSTS, "x", control=control)
