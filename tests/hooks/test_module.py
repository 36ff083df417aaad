"""collectagent.hook, under a Python that can import no library."""

import json
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python_hook(hook_kit):
    def install(body):
        start = f'#!/bin/sh\nexec "{sys.executable}" -S <<"EOF"\nfrom collectagent import hook\n'
        script = f"{start}run = hook.current()\n{textwrap.dedent(body)}\nEOF\n"
        hook_kit.write("/etc/collectagent/hooks.d/10-python", script, 0o755)

    return install


def test_a_hook_reads_its_run_and_writes_its_output(hook_kit, python_hook):
    python_hook("""
        found = [run.get("hosts.*.ip"), run.get("absent", None), str(hook.path("/etc/x"))]
        run.output([run.reason, run.previous, run.metadata, run.changes, *found])
    """)
    before, after = {"hosts": [{"ip": "a"}]}, {"hosts": [{"ip": "é"}]}
    changes = [["hosts.0.ip", "changed", "a", "é"]]
    wanted = ["change", before, after, changes, ["é"], None, str(hook_kit.path("/etc/x"))]
    assert json.loads(hook_kit.run(before=before, after=after).signal.data) == wanted


def test_changed_looks_inside_a_whole_value_that_came_or_went(hook_kit, python_hook):
    asked = ["db", "db.port", "db.absent", "mq.host", "same", "*.host", '"/a"', "/a"]
    python_hook(f"run.output([path for path in {asked!r} if run.changed(path)])")
    result = hook_kit.run(
        before={"mq": {"host": "a"}, "same": 1}, after={"db": {"port": None}, "same": 1, "/a": 1}
    )
    assert json.loads(result.output) == ["db", "db.port", "mq.host", "*.host", '"/a"']


@pytest.mark.parametrize(
    ("body", "status", "ending"),
    [
        ("run.get('db.port')", "failed", "the metadata has no db.port"),
        ("hook.fail('no disk')", "failed", "status 1: no disk"),
        ("hook.not_ready('no database')", "not ready", "is not ready: no database"),
    ],
)
def test_each_way_to_stop_says_why(hook_kit, python_hook, body, status, ending):
    python_hook(body)
    result = hook_kit.run({})
    assert result.status == status
    assert result.error.endswith(ending)


def test_a_hook_that_is_started_by_hand_is_told_how_to_run():
    code = "from collectagent import hook; hook.current()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("COLLECTAGENT_METADATA is not set: run this hook through")
