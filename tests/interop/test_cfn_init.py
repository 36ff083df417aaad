"""The same Init blocks, given to both real cfn-inits and to ours, each in a throw-away root.

Files, modes, owners, accounts, exit codes and the managers' calls must agree. A difference has to
be stated here, with the words by which docs/cfn-init.md lists it.
"""

import base64
import contextlib
import copy
import json
import os
import sys
from pathlib import Path

import pytest

from collectagent.cfn_init import AUTHENTICATION_KEY, INIT_KEY
from tests.cfn_init.machine import directory, hardlink, symlink, tar, zipped
from tests.harness import COMMAND, eventually
from tests.interop import init_repositories, init_root
from tests.interop.cfn_peers import aws_tools, heat_tools
from tests.interop.installing import CACHE
from tests.interop.peers import PROJECT
from tests.interop.systemd import Manager

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="an overlay on / needs root")

MANUAL = (PROJECT / "docs/cfn-init.md").read_text("utf-8")
INPUT = "/var/lib/heat-cfntools/cfn-init-data"
HEATS_CACHE = "/var/cache/heat-cfntools/last_metadata"
SERVICES = f"""
for tool in systemctl ../sbin/service ../sbin/chkconfig; do
    rm -f /usr/bin/$tool
    install {Path(__file__).with_name("init_services.sh")} /usr/bin/$tool
done
touch /stand-in/running-sendmail
"""
ON_HEAT = """
mkdir -p /run/systemd/system /etc/collectagent
echo 'cfn: {dialect: heat}' > /etc/collectagent/collectagent.yaml
"""
SITE = {
    "public": directory(0o750),
    "public/index.php": {"data": b"<?php", "mode": 0o640, "uid": 1234, "gid": 7},
    "current": symlink("public"),
    "index": {**hardlink("public/index.php"), "mode": 0o640, "uid": 1234, "gid": 7},
}
PAGES = {
    "http://files.test/site.tar.gz": tar(SITE),
    "http://files.test/theme.zip": zipped({"run": (b"#!", 0o100755), "a.css": (b"a", 0o100644)}),
    "http://files.test/windows.zip": zipped({"a.txt": (b"a", None)}),
    "http://files.test/escape.tar": tar({"../app2/f": b"x"}, ""),
    "http://files.test/motd": b"Welcome to {{site}}\n",
    "http://github.com/me/app/tarball/main": tar({"top": directory(), "top/app.py": b"pass"}),
    "http://private.test/licence": (base64.b64encode(b"me:hunter22").decode(), b"licensed"),
    "http://shop.s3.amazonaws.com/app.conf": ("AKIAEXAMPLE", b"from s3"),
}
LOGINS = {
    "vendor": {"type": "basic", "username": "me", "password": "hunter22", "uris": ["private.test"]},
    "bucket": {
        "type": "S3",
        "accessKeyId": "AKIAEXAMPLE",
        "secretKey": "hush",
        "buckets": ["shop"],
    },
}
RUNNING = {"enabled": "true", "ensureRunning": "true"}
FILE = "-rw-r--r-- 0:0"


def on_both(dialect, *blocks, set_up="", flags=()):
    """Our facts after each block, and how the real tool's differ: {name: (real, ours)}."""
    real = (aws_tools if dialect == "aws" else heat_tools)()("cfn-init")
    arguments = [*flags, INPUT] if dialect == "aws" else flags
    texts = [json.dumps({INIT_KEY: block, AUTHENTICATION_KEY: LOGINS}) for block in blocks]
    later = INPUT if dialect == "aws" else HEATS_CACHE
    inputs = [{INPUT: texts[0]}, *({later: text} for text in texts[1:])]
    theirs, ours = (
        init_root.observe(
            SERVICES + ON_HEAT * (dialect == "heat") + set_up,
            [([*map(str, command), *arguments], files) for files in inputs],
            PAGES,
            needed=[PROJECT, CACHE, sys.prefix, sys.base_prefix],
        )
        for command in (real, [COMMAND, "cfn-init"])
    )
    return ours, [
        {n: (a.get(n), b.get(n)) for n in sorted({*a, *b}) if a.get(n) != b.get(n)}
        for a, b in zip(theirs, ours)
    ]


def listed(words, difference):
    assert words in MANUAL
    return difference


def test_a_web_server_in_awss_usual_shape():
    base = {
        "groups": {"web": {"gid": "450"}, "deploy": {}},
        "users": {"shop": {"uid": "451", "groups": ["web", "deploy"], "homeDir": "/srv/shop"}},
    }
    app = {
        "sources": {
            "/srv/shop": "http://files.test/site.tar.gz",
            "/srv/theme": "http://files.test/theme.zip",
            "/srv/app": "http://github.com/me/app/tarball/main",
        },
        "files": {
            "/etc/shop/db.conf": {
                "content": "é\n",
                "mode": "000640",
                "owner": "shop",
                "group": "web",
            },
            "/etc/shop/agent.json": {"content": {"logs": ["a", "é"]}},
            "/etc/shop/logo": {"content": "AP8=\n", "encoding": "base64"},
            "/etc/shop/page": {
                "content": "{{#hosts}}\n{{name}} {{{name}}}{{none}}\n{{/hosts}}\n",
                "context": {"hosts": [{"name": "a&'b\""}, {"name": "<c>"}]},
            },
            "/etc/shop/motd": {"source": "http://files.test/motd", "context": {"site": "shop"}},
            "/etc/shop/licence": {"source": "http://private.test/licence", "mode": "400"},
            "/etc/shop/app.conf": {"source": "http://shop.s3.amazonaws.com/app.conf"},
        },
        "commands": {
            "10_env": {"command": "echo $DB $HOME > env", "env": {"DB": "a b"}, "cwd": "/srv"},
            "9_once": {"command": "echo 9 >> /srv/order", "test": "test ! -e /srv/done"},
            "B": {"command": ["sh", "-c", "echo B >> /srv/order; touch /srv/done"]},
            "a": {"command": "echo a >> /srv/order; false", "ignoreErrors": "true"},
        },
        "services": {"sysvinit": {"httpd": {**RUNNING, "files": ["/etc/shop/db.conf"]}}},
    }
    quiet = {"services": {"sysvinit": {"sendmail": {"ensureRunning": "false"}}}}
    sets = {"install": ["base", "app"], "all": [{"ConfigSet": "install"}, "quiet"]}
    first = {"configSets": sets, "base": base, "app": app, "quiet": quiet}
    update = copy.deepcopy(first)
    update["app"]["files"]["/etc/shop/db.conf"]["content"] = "new\n"
    ours, differences = on_both("aws", first, first, update, flags=["-c", "all"])

    assert differences[0] == {}
    assert ours[0]["/etc/shop/db.conf"] == "-rw-r----- 451:450 Ã©\n"
    assert (ours[0]["exit"], len(ours[0]["calls"])) == (0, 3)
    again = ["chkconfig on httpd"]
    backups = {f"{name}.bak": (ours[0][name], None) for name in app["files"]}
    assert differences[1] == {
        **listed("An unchanged file is not touched", backups),
        **listed("are checked first", {"calls": (again, [])}),
    }
    del backups["/etc/shop/db.conf.bak"]
    restart = "service restart httpd"
    assert differences[2] == {**backups, "calls": ([*again, restart], [restart])}


def test_a_web_server_in_heats_usual_shape():
    config = {
        "sources": {
            "/srv/shop": "http://files.test/site.tar.gz",
            "/srv/theme": "http://files.test/theme.zip",
            "/srv/app": "http://github.com/me/app/tarball/main",
        },
        "groups": {"web": {"gid": 1450}},
        "users": {"shop": {"uid": 1451, "groups": ["web"], "homeDir": "/srv/shop"}, "plain": {}},
        "files": {
            "/srv/setup.sql": {
                "content": "GRANT",
                "mode": "000400",
                "owner": "shop",
                "group": "web",
            },
            "/srv/empty": {"content": "", "owner": "nobody-at-all"},
            "/srv/motd": {"source": "http://files.test/motd"},
            "/srv/theme/run": {"content": "ours"},
        },
        "commands": {
            "1": {"command": "echo $HOME. >> /srv/order", "env": {}},
            "2": {"command": "touch never", "cwd": "/absent"},
            "3": {"command": ["touch", "/srv/a b"], "test": "test -e /srv/order"},
        },
        "services": {"systemd": {"httpd": RUNNING, "sendmail": {"ensureRunning": False}}},
    }
    ours, differences = on_both("heat", {"config": config}, {"config": config})
    assert differences[0] == {}
    assert ours[0]["/srv/setup.sql"] == "-r-------- 1451:1450 GRANT"
    assert (ours[0]["exit"], len(ours[0]["calls"])) == (0, 3)
    assert differences[1] == listed(
        "are checked first", {"calls": (["systemctl enable httpd"], [])}
    )


def on_both_with_packages(dialect, *sections):
    """Only the packages' own files count, since the managers keep many records."""
    set_up = f"set -- {init_repositories.built()}; {init_repositories.SET_UP}"
    set_up += f"{init_repositories.FEW_DEBS}; apt-get -qq update"
    blocks = ({"config": {"packages": section}} for section in sections)
    return (
        [
            {n: fact for n, fact in facts.items() if n.startswith(("/opt/", "exit"))}
            for facts in side
        ]
        for side in on_both(dialect, *blocks, set_up=set_up)
    )


@pytest.mark.parametrize("dialect", ["aws", "heat"])
def test_real_apt(dialect):
    ours, differences = on_both_with_packages(dialect, *({"apt": {"web": v}} for v in ([], "1.0")))
    new, old = f"{FILE} 2.0\n", f"{FILE} 1.0\n"
    assert [facts["/opt/web"] for facts in ours] == [new, old]
    down = {"/opt/web": (new, old), **({"exit": (1, 0)} if dialect == "aws" else {})}
    assert differences == [{}, listed("A pinned version may go down", down)]


def test_real_rpm_and_yum():
    rpm = {"other": f"{init_repositories.built()}/rpm/other-1-1.noarch.rpm"}
    first = {"rpm": rpm, "yum": {"app": [], "web": ["1.9", "1.10"]}}
    later = {"dnf": {"split": []}}, {"rpm": {"a": "/absent.rpm"}}
    ours, differences = on_both_with_packages("aws", first, *later)
    assert (ours[0]["/opt/web"], ours[0]["/opt/other"]) == (f"{FILE} 1.10-1\n", f"{FILE} 1-1\n")
    by_dnf = listed("`dnf` works", {"/opt/split": (None, f"{FILE} 2-1\n")})
    unread = listed("An `rpm` that cannot be read", {"exit": (0, 1)})
    assert differences == [{}, by_dnf, {**by_dnf, **unread}]


def files(path="/srv/f", **keys):
    return {"files": {path: keys}}


def commands(line, **keys):
    return {"commands": {"c": {"command": line, **keys}}}


OLD = "echo old > /srv/f; chmod 640 /srv/f"
WATCH = {"services": {"sysvinit": {"web": {"files": ["/srv/f"]}}}}
UNPACK = {
    "sources": {"/srv": "http://files.test/theme.zip"},
    "services": {"sysvinit": {"web": {"sources": ["/srv"]}}},
}
MADE = {"exit": (1, 0)}
# The manual's words, the dialect, the set-up, the configs of each run, and how the last differs.
DIFFERENCES = [
    ("Empty `content`", "aws", "", [files(content="")], MADE),
    (
        "A symlink's target",
        "aws",
        OLD,
        [files("/srv/link", content="/srv/f", mode="120777")],
        {"/srv/f": ("-rwxrwxrwx 0:0 old\n", None)},
    ),
    (
        "Set-id bits",
        "aws",
        "",
        [files(content="x", mode="004755", owner="root")],
        {"/srv/f": ("-rwxr-xr-x 0:0 x", "-rwsr-xr-x 0:0 x")},
    ),
    (
        "A failed download",
        "aws",
        "",
        [files(source="http://files.test/absent")],
        {"/srv/f": (FILE, None)},
    ),
    (
        "A failed download",
        "heat",
        "",
        [files(source="http://files.test/absent")],
        {"/srv/f": (f"{FILE} refused", None), "exit": (0, 1)},
    ),
    (
        "A directory at a file's path",
        "aws",
        "mkdir /srv/f",
        [files(content="x")],
        {"/srv/f": (f"{FILE} x", None), "/srv/f.bak": ("drwxr-xr-x 0:0", None), "exit": (0, 1)},
    ),
    (
        "ends in `.d`",
        "aws",
        "mkdir /srv/a.d; echo old > /srv/a.d/f",
        [files("/srv/a.d/f", content="x")],
        {"/srv/a.d/f.bak": (f"{FILE} old\n", None)},
    ),
    (
        "outside its directory",
        "aws",
        "mkdir /srv/app /srv/app2",
        [{"sources": {"/srv/app": "http://files.test/escape.tar"}}],
        {"/srv/app2/f": (f"{FILE} x", None), "exit": (0, 1)},
    ),
    (
        "made on Windows",
        "aws",
        "",
        [{"sources": {"/srv": "http://files.test/windows.zip"}}],
        {"/srv/a.txt": ("---------- 0:0 a", f"{FILE} a")},
    ),
    (
        "only if a file differed",
        "aws",
        "",
        [UNPACK, UNPACK],
        {"calls": (["service restart web"], [])},
    ),
    (
        "still owed",
        "aws",
        "",
        [{**files(content="x"), **commands(line), **WATCH} for line in ("false", "true")],
        {"/srv/f.bak": (f"{FILE} x", None), "calls": ([], ["service restart web"])},
    ),
    (
        "only gains groups",
        "aws",
        "groupadd -g 1500 a; groupadd -g 1501 b; useradd -G a shop",
        [{"users": {"shop": {"groups": ["b"]}}}],
        {"group a": ("a:x:1500:", None)},
    ),
    (
        "the init system that is running",
        "aws",
        "mkdir -p /run/systemd/system",
        [{"services": {"sysvinit": {"web": {"enabled": "true"}}}}],
        {"calls": (["chkconfig on web"], ["systemctl enable web"])},
    ),
    ("A number", "aws", "", [commands("true", env={"PORT": 80})], MADE),
    (
        "before anything is changed",
        "aws",
        "",
        [{**files(content="x"), "commands": {"c": {}}}],
        {"/srv/f": (f"{FILE} x", None)},
    ),
    (
        "work in Heat's dialect too",
        "heat",
        "",
        [{**files(content="eA==", encoding="base64"), **WATCH}],
        {"/srv/f": (f"{FILE} eA==", f"{FILE} x"), "calls": ([], ["systemctl restart web"])},
    ),
    (
        "Any failed step",
        "heat",
        "",
        [{"users": {"shop": {"groups": ["absent"]}}}],
        {"exit": (0, 1)},
    ),
    (
        "another name for the old file",
        "heat",
        f"{OLD}; ln /srv/f /srv/twin",
        [files(content="x")],
        {"/srv/twin": ("-rw-r----- 0:0 x", None)},
    ),
]


@pytest.mark.parametrize(
    ("words", "dialect", "set_up", "configs", "expected"),
    DIFFERENCES,
    ids=[f"{dialect}: {words}" for words, dialect, *_ in DIFFERENCES],
)
def test_a_listed_difference_is_the_only_one(words, dialect, set_up, configs, expected):
    blocks = ({"config": config} for config in configs)
    _, differences = on_both(dialect, *blocks, set_up=f"touch /srv\n{set_up}")
    assert differences[-1] == listed(words, expected)


def test_services_under_real_systemd(bare_server):
    """The second run is inside the unit that it restarts, as an action of cfn-hup is."""
    server, unit = bare_server, "/etc/systemd/system/app.service"
    server.write("/usr/bin/systemctl", '#!/bin/sh\nexec /usr/bin/systemctl --user "$@"\n', 0o755)
    server.path("/run/systemd/system").mkdir(parents=True)
    starts, go = server.path("/starts"), server.path("/go")
    script = f"echo >> {starts}; test -e {go} && {COMMAND} cfn-init {go}; exec sleep 100"

    def metadata(note):
        text = f"# {note}\n[Service]\nEnvironment=COLLECTAGENT_UNIT=app\n"
        service = {"ensureRunning": True, "files": [unit]}
        config = files(unit, content=f"{text}ExecStart=/bin/sh -c '{script}'\n")
        return json.dumps(
            {INIT_KEY: {"config": {**config, "services": {"sysvinit": {"app": service}}}}}
        )

    def count():
        return len(starts.read_text()) if starts.exists() else 0

    with contextlib.closing(Manager(server)) as manager:
        first = server.write("/first", metadata("first"))
        manager.inside(COMMAND, "cfn-init", first)
        eventually(lambda: count() == 1, "the start")
        assert manager.inside(COMMAND, "cfn-init", first, "--dry-run").stdout.startswith("nothing")
        manager.systemctl("stop", "app")
        server.write("/go", metadata("second"))
        manager.inside(COMMAND, "cfn-init", first)
        eventually(lambda: count() == 3, "a start, and its restart of itself")
        assert manager.inside(COMMAND, "cfn-init", go, "--dry-run").stdout.startswith("nothing")
