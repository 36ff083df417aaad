"""The same INI files, flags and variables, read by the real os-collect-config and by ours.

Each side only prints the value of every option, so nothing is collected.
"""

import json
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from collectagent.compat.os_tools.options import OPTIONS
from tests.interop.peers import Guest, seeded

SHARED = [name for name in OPTIONS if not name.startswith(("collectagent.", "keystone.", "log_"))]
REAL = f"""
import functools, json, sys
from os_collect_config import collect
collect.setup_conf()
collect.CONF(args=sys.argv[1:], prog="os-collect-config")
print(json.dumps({{n: functools.reduce(getattr, n.split("."), collect.CONF) for n in {SHARED}}}))
"""
OURS = f"""
import json, sys
from collectagent.compat.os_tools import configuration, options
found = configuration.Configuration(options.parse_arguments(sys.argv[1:]))
print(json.dumps({{name: found[name] for name in {SHARED}}}))
"""


def read_by_both(files, arguments, env=None):
    with tempfile.TemporaryDirectory() as root:
        guest = Guest(Path(root), "real")
        guest.write("/var/work/named.conf", "")
        guest.path("/var/work/named.d").mkdir()
        for name, text in files.items():
            guest.write(name, text)
        runs = []
        for tools, code in (("real", REAL), ("ours", OURS)):
            guest.write("/bin/program", code)
            runs.append(guest.run_script(tools, guest.path("/bin/program"), *arguments, env=env))
    return [json.loads(run.stdout) if run.returncode == 0 else run.returncode for run in runs]


texts = st.sampled_from(
    [
        *("plain", "two words", "a=b:c", "a # b ; c", "100%(x)s", "é", "'quoted'", '" spaced "'),
        *("'half", "a\n  continued\n\tagain", "$$HOME", "\\$HOME", "$1 $(x) $", "a,b"),
        *("$backup_cachedir/x", "${splay}s", "${heat.user_id}"),
    ]
)
numbers = st.sampled_from(["1", "12.5", "'30'", "0"])
booleans = st.sampled_from(["true", "False", "ON", "no", "1", "0"])
SECTIONS = {
    "DEFAULT": {
        **dict.fromkeys(["command", "cachedir", "deployment_key", "unknown", "Command"], texts),
        **dict.fromkeys(["splay", "polling_interval", "polling-interval"], numbers),
        **dict.fromkeys(["one_time", "print_only", "print", "debug"], booleans),
        "collectors": st.sampled_from(["cfn", "local", "request"]),
    },
    "default": {"command": texts},
    "cfn": {"stack_name": texts, "path": texts, "ca_certificate": texts, "timeout": numbers},
    "Heat": {"password": texts, "region_name": texts, "user_id": st.just("user")},
    "local": {"path": texts},
    "zaqar": {"use_websockets": booleans},
}


@st.composite
def ini_files(draw):
    lines = []
    for section in draw(st.lists(st.sampled_from([*SECTIONS, "DEFAULT"]), min_size=2, max_size=5)):
        lines.append(f"[{section}]")
        for key in draw(st.lists(st.sampled_from(list(SECTIONS[section])), min_size=1, max_size=5)):
            separator = draw(st.sampled_from([" = ", "=", ": ", "\t=  "]))
            lines.append(key + separator + draw(SECTIONS[section][key]))
            lines += draw(st.sampled_from([[], [], [""], ["# x = y"], ["; z"], ["   "]]))
    lines += draw(st.sampled_from([[]] * 20 + [["[open"], ["bare"], ["", " indented"]]))
    return draw(st.sampled_from(["\n", "\r\n"])).join(lines)


places = st.sampled_from(
    [
        *("/etc/os-collect-config.conf", "/var/work/os-collect-config.conf"),
        *("/etc/os-collect-config.conf.d/10.conf", "/etc/os-collect-config.conf.d/9.conf"),
        *(
            "/etc/os-collect-config.conf.d/x.ini",
            "/var/work/named.conf",
            "/var/work/named.d/a.conf",
        ),
    ]
)
flags = st.sampled_from(
    [
        *("--config-file named.conf", "--config-file=named.conf", "--config-dir named.d"),
        *("-c flag", "--cachedir=/flag", "-i 7", "--one", "--noone-time", "--print", "-d"),
        *("--local-path /flag", "--deployment-key k", "--cfn-stack-name $cachedir.s"),
        *("--cfn-ca_certificate ca", "--zaqar-nouse-websockets", "--heat_local-path /boot"),
    ]
)
variables = st.dictionaries(
    st.sampled_from(["OS_DEFAULT__COMMAND", "OS_DEFAULT__CACHEDIR", "OS_HEAT__PASSWORD"]),
    st.just("variable"),
    max_size=1,
)


@seeded(100)
@given(
    st.dictionaries(places, ini_files(), min_size=2, max_size=5),
    st.lists(flags, max_size=5),
    st.sampled_from([[], ["heat_local", "local"]]),
    st.integers(0, 5),
    variables,
)
def test_generated_configurations_mean_the_same(files, chosen, collectors, position, env):
    words = [flag.split() for flag in chosen]
    words.insert(position, collectors)
    real, ours = read_by_both(files, [word for flag in words for word in flag], env)
    assert ours == real


def test_the_defaults_are_the_same():
    real, ours = read_by_both({}, [])
    assert ours == real
    assert real["cachedir"] == "/var/lib/os-collect-config"


def test_we_accept_every_flag_that_the_real_one_has(tmp_path):
    usage = Guest(tmp_path, "real").run("os-collect-config", "--help").stdout.decode()
    listed = usage.partition("positional arguments")[0].split("[")
    real = [" ".join(item.partition("]")[0].split()).split() for item in listed if item[:2] == "--"]
    passed_over = ("--version", "--config-dir", "--config-file", "--shell_completion")
    given = [[flag, *["1"] * len(value)] for flag, *value in real if flag not in passed_over]
    assert len(given) > 50
    _, ours = read_by_both({}, [word for flag in given for word in flag])
    assert ours["heat.user_id"] == "1"
