"""The examples in docs/hooks.md."""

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


def test_the_example_tests_pass_in_a_project_of_their_own(project):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:xdist"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
    assert "1 passed" in done.stdout, done.stdout


def test_the_python_hook_waits_for_its_database(project, hook_kit):
    hook_kit.install(project / "hooks.d/30-database")
    assert hook_kit.run({}).signal is None
    result = hook_kit.run({"database": {"host": "db-1"}})
    assert (result.reason, result.output) == ("retry", '{"moved": true}')
    assert hook_kit.read("/etc/database") == "db-1\n"
