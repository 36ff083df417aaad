"""The manual's commands and examples are run, and its links and quotations are followed."""

import re
import sys
from pathlib import Path

import pytest

from tests.harness import COMMAND, eventually

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", PROJECT / "devcloud/README.md", *sorted(PROJECT.glob("docs/*.md"))]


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


def test_the_readme_leads_to_a_first_hook_and_its_test(shell, tmp_path):
    _, write_files, serve = blocks("README.md", "sh")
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

    [test] = blocks("README.md", "python")
    (tmp_path / "test_web.py").write_text(test)
    assert "1 passed" in shell("pytest test_web.py").stdout


def test_the_readmes_settings_reach_a_resource(bare_server, sandbox):
    [settings] = blocks("README.md", "yaml")
    ours = sandbox.block()["cfn"]
    settings = re.sub(r"(?m)^  (\w+): .*", lambda line: f"  {line[1]}: {ours[line[1]]}", settings)
    bare_server.write("/etc/collectagent/collectagent.yaml", settings)
    sandbox.metadata = {"completion-handle": sandbox.new_handle()}
    bare_server.once()
    assert [signal.success for signal in sandbox.signals] == [True]


def test_the_operators_commands_run(shell, server, sandbox):
    sandbox.metadata = {"web": {"port": 8080}, "completion-handle": sandbox.new_handle()}
    printed = shell("".join(blocks("docs/operating.md", "sh"))).stdout
    assert "\n8080\n" in printed
    assert [signal.data for signal in sandbox.signals] == ["", "blue"]


def test_the_demo_tells_its_story(bare_server):
    story = bare_server.run(PROJECT / "demo/story.py", command=sys.executable).stdout
    assert 'FAILURE id="sandbox-server" reason="hook 20-web exited with status 1' in story


def test_troubleshooting_quotes_what_the_agent_really_says():
    source = " ".join(path.read_text() for path in PROJECT.glob("collectagent/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)
    quoted = re.findall(r"^\| `([^`]+)`", (PROJECT / "docs/troubleshooting.md").read_text(), re.M)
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
