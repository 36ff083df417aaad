import pytest

from collectagent.errors import ConfigError
from collectagent.steps import headers

CLEAN = {
    "watch": (("rabbit",), ("neutron", "ovs", None)),
    "files": ("/etc/nova/*.conf",),
    "timeout": 300,
    "user": "nova",
    "on": ("change", "boot"),
}


def test_a_header_past_the_limit_is_refused():
    with pytest.raises(ConfigError, match="limit of 4096"):
        headers.read("# collectagent-watch: a" + " (" * 32_000)


@pytest.mark.parametrize(
    "text",
    [
        "# collectagent-watch: rabbit, neutron.ovs.*, /etc/nova/*.conf\n"
        "# collectagent-timeout: 5m\n"
        "# collectagent-user: nova\n"
        "# collectagent-on: change, boot\n",
        # Typed carelessly.
        "#CollectAgent-Watch:rabbit neutron.ovs.*  \r\n\r\n"
        "## collectagent_watch = '/etc/nova/*.conf',\r\n"
        '# COLLECTAGENT-TIMEOUT : "300"\r\n'
        '\t# collectagent-user: "nova"\r\n'
        "# collectagent-on: Change,BOOT",
        # In other languages, and with remarks.
        '"""A docstring."""\nset -e\n'
        "// collectagent-watch: rabbit, neutron.ovs.*    (default: all)\n"
        "// collectagent-watch: /etc/nova/*.conf # and this\n"
        "-- collectagent-timeout: 5 min\n"
        "# collectagent-user: nova\n# collectagent-on: change\n# collectagent-on: boot\n",
    ],
)
def test_headers_as_people_type_them(text):
    assert headers.read(text) == CLEAN


@pytest.mark.parametrize(
    "line",
    [
        "# collectagent-once.service runs this",
        "echo '# collectagent-watch: a'",
        "# collectagent: hi",
    ],
)
def test_other_mentions_are_no_headers(line):
    assert headers.read(line) == {}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("watch rabbit", "lacks the colon"),
        ("watch:", "has no value"),
        ("watch: hosts[0]", "is not a path"),
        ('watch: "db.example.com', "is not a path"),
        ("timeout: soon", "is not a duration"),
        ("timeout: 0", "more than 0"),
        ("timeout: 1\n# collectagent-timeout: 2", "given twice"),
        ("on: start", "is not one of change, boot"),
        ("timout: 5", "no header collectagent-timout"),
    ],
)
def test_a_doubtful_header_is_named(line, cause):
    with pytest.raises(ConfigError, match=cause):
        headers.read(f"# collectagent-{line}\n")
