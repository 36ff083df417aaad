"""The examples in docs/hooks.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/hooks.md").read_text("utf-8")
FILES = dict(re.findall(r"<!-- file: (\S+) -->\n```\w*\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "hooks.d").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")
        (tmp_path / name).chmod(0o775)
    return tmp_path


def test_every_example_is_a_file_that_is_tested_here():
    assert PAGE.count("```") == 2 * len(FILES) == 10


def test_the_example_tests_pass_in_a_project_of_their_own(project):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:xdist"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert "3 passed" in done.stdout, done.stdout


def test_the_headers_give_the_changes_that_are_shown(project, hook_kit):
    hook_kit.install(project / "hooks.d/20-headers")
    hook_kit.write("/etc/collectagent/templates/etc/nova/nova.conf", "{{rabbit.port}}")
    result = hook_kit.run(
        before={"rabbit": {"port": 5672}}, after={"rabbit": {"port": 5671, "host": "mq-1"}}
    )
    *shown, file = json.loads(FILES["changes.json"])
    assert [change._asdict() for change in result.changes[:-1]] == shown
    assert result.changes[-1][:2] == (file["path"], file["kind"])
