import pytest

from collectagent.errors import ConfigError
from collectagent.metadata import paths
from collectagent.steps import discovery

CLEAN = {
    "watch": (("rabbit",), ("neutron", "ovs", None)),
    "files": ("/etc/nova/*.conf",),
    "timeout": 300,
    "user": "nova",
    "on": ("change", "boot"),
}


def test_a_header_past_the_limit_is_refused():
    with pytest.raises(ConfigError, match="limit of 4096"):
        discovery.read_headers("# collectagent-watch: a" + " (" * 32_000)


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
    assert discovery.read_headers(text) == CLEAN


@pytest.mark.parametrize(
    "line",
    [
        "# collectagent-once.service runs this",
        "echo '# collectagent-watch: a'",
        "# collectagent: hi",
        "# collectagent check: it runs this too",
        "# the collectagent user must own it",
        "# connection timeout: 5",
        "COLLECTAGENT_USER=nova",
        "collectagent get user.name",
        "collectagent get user",
    ],
)
def test_other_mentions_are_no_headers(line):
    assert discovery.read_headers(line) == {}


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
        discovery.read_headers(f"# collectagent-{line}\n")


@pytest.mark.parametrize(
    "line",
    [
        "#\u00a0collectagent-user:\u00a0nova\u00a0",
        "\u200b# collect\u00adagent\u2011user\u202f: nova",
        "# collect-agent-user: nova",
        "# Collect_Agent_User = nova",
    ],
)
def test_a_header_that_only_looks_different_is_obeyed(line):
    assert discovery.read_headers(line) == {"user": "nova"}


@pytest.mark.parametrize(
    "line",
    [
        "# colectagent-user: nova",
        "# collectagnet-stage: drain",
        "# collect agent user: nova",
        "# collectagent.user = nova",
        "# collectagentuser: nova",
        "# collectagent: user=nova",
        "# collectagent user nova",
        "# collectagent-user-nova",
        "# collectagent-user\uff1anova",
        "# @collectagent-user: nova",
        "/* collectagent-user: nova */",
        "; collectagent-user: nova",
        '"""collectagent-user: nova',
        "collectagent-user: nova",
        "#!/bin/sh # collectagent-user: nova",
        "set -e  # collectagent-user: nova",
    ],
)
def test_a_header_that_is_nearly_right_is_refused(line):
    with pytest.raises(ConfigError, match="nearly a header"):
        discovery.read_headers(f"{line}\r\n")


@pytest.mark.parametrize("written", ["/etc/nova/", "//etc/./nova//", "/etc/nova", "/etc/n*/"])
def test_a_watched_directory_stands_for_what_is_below_it(written):
    [glob] = discovery.read_headers(f"# collectagent-watch: {written}")["files"]
    assert paths.fits("/etc/nova/conf.d/a.conf", glob)
    assert not paths.fits("/etc/nova.conf", glob)
