"""`collectagent sandbox FILE`, used from two terminals."""

import json
import os
import shlex
import signal
import socket
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness import COMMAND, PATIENCE, eventually


class Session:
    def __init__(self, server, *arguments, command=COMMAND):
        self._server = server
        self.process = server.start(*arguments, command=command, cwd=server.root)
        eventually(lambda: "--once\n" in self.process.log() or self.process.poll() is not None)
        self.printed = self.process.log().splitlines()[1]

    def paste(self, expect=0):
        """Elsewhere, with no virtual environment on the PATH, and behind a proxy that is down."""
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
            env = {**self._server.env, "PATH": os.defpath, "http_proxy": proxy, "no_proxy": ""}
            self._server.run("-c", self.printed, command="sh", env=env, cwd="/", expect=expect)

    def shows(self, text):
        eventually(lambda: text in self.process.log(), text)

    def stop(self, number):
        self.process.send_signal(number)
        assert self.process.wait(PATIENCE) == 0
        assert "Traceback" not in self.process.log()


HOOK = """#!/bin/sh
colour=$(collectagent get colour)
echo "$colour" >> "$COLLECTAGENT_ROOT/seen"
[ "$colour" != red ] || { echo "red is taken"; exit 7; }
printf %s "$colour" > "$COLLECTAGENT_OUTPUT"
"""


def test_a_yaml_file_is_served_edits_are_followed_and_signals_are_printed(bare_server):
    def save(text):
        bare_server.write("it's mine/data.yaml", text)

    save("colour: no\r\nsize: 1\r\n".encode("utf-8-sig"))
    bare_server.write("it's mine/hooks.d/10-paint", HOOK, 0o755)
    session = Session(bare_server, "sandbox", "it's mine/data.yaml")
    session.paste()
    session.shows('SUCCESS id="sandbox-server"')
    session.shows('data="no"')

    save("size: 1\ncolour: 'no'\n")
    session.paste()
    save("colour: [\n")
    session.paste()
    session.shows("still serving the last good version")
    session.paste()
    assert session.process.log().count("data.yaml is not valid YAML at line 2") == 1

    save("colour: red\n")
    session.paste(expect=1)
    session.shows("FAILURE")
    assert "red is taken" in session.process.log().splitlines()[-1]
    assert bare_server.path("seen").read_text().split() == ["no", "red"]

    session.stop(signal.SIGINT)
    assert not Path(shlex.split(session.printed)[2]).parent.exists()
    assert not bare_server.state.exists()


def test_a_json_file_is_served_and_a_chosen_directory_keeps_the_state(bare_server):
    bare_server.write("data.json", json.dumps({"colour": "blue"}, indent="\t"))
    bare_server.write("other/10-paint", HOOK, 0o755)
    arguments = ("-m", "collectagent", "sandbox", "data.json", "--dir", "kept")
    for _ in range(2):
        session = Session(bare_server, *arguments, "--hooks-dir", "other", command=sys.executable)
        session.paste()
        session.shows("SUCCESS")
        session.stop(signal.SIGTERM)
    assert bare_server.path("seen").read_text() == "blue\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["none.yaml"], "none.yaml: No such file"),
        (["bad.json"], "bad.json is not valid JSON"),
        (["good.yaml", "--port", "TAKEN"], "choose another --port"),
        (["good.yaml", "--dir", "."], "not the sandbox's to replace"),
        (["good.yaml", "--config", "collectagent.yaml"], "do not go with sandbox"),
    ],
)
def test_a_bad_start_gets_one_line_and_harms_nothing(bare_server, arguments, cause):
    bare_server.write("good.yaml", "a: 1")
    bare_server.write("bad.json", "a: 1")
    mine = bare_server.write("collectagent.yaml", "splay: 1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = [word.replace("TAKEN", str(taken.getsockname()[1])) for word in arguments]
        done = bare_server.run("sandbox", *words, cwd=bare_server.root, expect=2)
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert mine.read_text() == "splay: 1"
    assert not bare_server.path("hooks.d").exists()


def test_a_rollback_can_be_tried_by_hand_and_nothing_reboots(bare_server):
    bare_server.write("data.yaml", "colour: blue")
    bare_server.write("hooks.d/10-paint", HOOK, 0o755)
    session = Session(bare_server, "sandbox", "data.yaml")
    bare_server.write("health.d/10-dry", "#!/bin/sh\n", 0o755)
    session.paste()
    bare_server.write("data.yaml", "colour: red")
    session.paste(expect=1)
    session.shows("the server is healthy again")
    assert bare_server.path("seen").read_text().split() == ["blue", "red", "blue"]

    bare_server.write("data.yaml", "colour: green")
    session.paste()
    session.printed = session.printed.replace("--once", "rollback --reason ugly")
    session.paste()
    session.shows("it was rejected by hand: ugly")
    assert bare_server.path("seen").read_text().split()[3:] == ["green", "blue"]

    [settings] = (word for word in shlex.split(session.printed) if word.endswith(".yaml"))
    assert yaml.safe_load(Path(settings).read_text())["reboot_command"][0] == "sh"
    session.stop(signal.SIGTERM)
