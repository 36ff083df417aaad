"""The manual's commands and examples are run, and its links and quotations are followed."""

import contextlib
import re
import runpy
import sys
from pathlib import Path

import pytest

from collectagent.agent.cycle import Agent, Mode
from collectagent.agent.setup import Setup
from collectagent.config.loader import Loader
from collectagent.core.phases import CHANGE, SLOT
from collectagent.system.control import Control
from tests.harness import COMMAND, eventually

PROJECT = Path(__file__).parents[1]
MANUAL = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PAGES = [*MANUAL, PROJECT / "CHANGELOG.md", PROJECT / "devcloud/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.M | re.S)


@pytest.fixture
def shell(bare_server, tmp_path):
    env = {**bare_server.env, "PATH": f"{Path(COMMAND).parent}:{bare_server.env['PATH']}"}
    options = {"command": "/bin/sh", "cwd": tmp_path, "env": env}

    def run(script, *, background=False):
        if background:
            return bare_server.start("-c", f"exec {script}", **options)
        return bare_server.run("-ec", script, **options)

    return run


@pytest.mark.slow
def test_a_first_hook_can_be_tried_in_the_sandbox(shell, tmp_path):
    write_files, serve = blocks("docs/hooks.md", "sh")[-1].strip().rsplit("\n", 1)
    shell(write_files)
    sandbox = shell(serve, background=True)
    [once] = eventually(lambda: re.findall(r"^.* --once$", sandbox.log(), re.M))
    assert "listening on 8080" in shell(once).stderr
    eventually(lambda: "SUCCESS" in sandbox.log())
    assert shell(once).stderr == ""
    (tmp_path / "metadata.yaml").write_text("web: {port: 9090}")
    assert "listening on 9090" in shell(once).stderr
    sandbox.terminate()
    assert sandbox.wait() == 0


def test_the_example_settings_reach_a_resource(bare_server, sandbox):
    [settings] = blocks("docs/settings.md", "yaml")
    ours = sandbox.block()["cfn"]
    settings = re.sub(r"(?m)^  (\w+): .*", lambda line: f"  {line[1]}: {ours[line[1]]}", settings)
    bare_server.write("/etc/collectagent/collectagent.yaml", settings)
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    bare_server.once()
    assert [signal.success for signal in sandbox.signals] == [True]


@pytest.mark.slow
def test_the_operators_commands_run(shell, server, sandbox):
    sandbox.metadata = {"web": {"port": 8080}, "completion-handle": sandbox.new_handle()}
    server.once()
    printed = shell("".join(blocks("docs/operating.md", "sh"))).stdout
    assert "\n8080\n" in printed
    assert "resumed\n" in printed
    assert [signal.data for signal in sandbox.signals] == ["", "blue"]


@pytest.mark.slow
def test_the_safe_changes_page_works_as_it_is_written(shell, server, tmp_path):
    page = (PROJECT / "docs/safe-changes.md").read_text()
    for name, text in re.findall(r"<!-- file: (\S+) -->\n```\w*\n(.*?)```", page, re.S):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    assert "1 passed" in shell("pytest test_rollback.py").stdout


def test_a_kind_of_step_can_be_added_as_the_architecture_says(server, sandbox, monkeypatch):
    code = blocks("docs/architecture.md", "python")[-1]
    module = server.write("/sysctl.py", code)
    step = runpy.run_path(str(module))["Sysctl"](watch=(("sysctl",),), on=("change", "boot"))
    fake = '#!/bin/sh\necho "$3" >> "$COLLECTAGENT_ROOT/set"; [ "$3" != a=bad ]\n'
    server.configure(on_failure="rollback")
    monkeypatch.setenv("PATH", str(server.write("/bin/sysctl", fake, 0o755).parent))
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(server.root))
    monkeypatch.setattr(Setup, "steps", lambda *_: [step])
    for value in ("good", "good", "bad"):
        sandbox.metadata = {"sysctl": {"a": value}, "completion-handle": sandbox.new_handle()}
        agent = Agent(Setup(Loader()), Control(), Mode(once=True))
        with contextlib.closing(agent.server):
            agent.cycle()
    assert server.path("set").read_text().split() == ["a=good", "a=bad", "a=good"]
    assert sandbox.signals[-1].reason.startswith("sysctl exited with status 1")


@pytest.mark.slow
def test_the_demo_tells_its_story(bare_server):
    story = bare_server.run(PROJECT / "demo/story.py", command=sys.executable).stdout
    assert 'FAILURE reason="the change cut the server off' in story
    assert "nothing answers on port 8080 [rolled back to the last good version, and" in story


def test_the_architecture_shows_every_transition_and_no_other():
    rows = re.findall(r"^(\w+) +→ (.*)", (PROJECT / "docs/architecture.md").read_text(), re.M)
    shown = {(old, new) for old, targets in rows for new in targets.split(", ")}
    moves = [(old, new) for old in CHANGE for _, new in CHANGE[old]]
    moves += [(old, new) for (old, _), new in SLOT.items()]
    assert shown == {(old.value, new.value) for old, new in moves}


def test_troubleshooting_quotes_what_the_agent_really_says():
    source = " ".join(path.read_text() for path in PROJECT.glob("collectagent/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)
    table = (PROJECT / "docs/operating.md").read_text().partition("## Troubleshooting")[2]
    quoted = re.findall(r"`([^`]+)`", " ".join(re.findall(r"^\|([^|]*)", table, re.M)))
    assert len(quoted) > 10
    assert [words for words in quoted if words not in source] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
