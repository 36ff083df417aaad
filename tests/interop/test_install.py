"""The project as users install it, far from the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.hooks.test_documented import FILES
from tests.interop.installing import unguarded

PROJECT = Path(__file__).resolve().parents[2]
HOOKS = ("etc-hosts", "environment-file", "os-refresh-config", "restart-units")


def call(*words, cwd="/"):
    """Away from the checkout, so that nothing can be imported from it."""
    return unguarded(*words, cwd=cwd)


def new_environment(path, *requirements):
    call(sys.executable, "-m", "venv", "--without-pip", path)
    pip_install(path / "bin", *requirements)
    return path / "bin"


def pip_install(directory, *requirements):
    pip = [sys.executable, "-m", "pip", "--python", directory / "python"]
    call(*pip, "install", "-q", "--no-compile", "--disable-pip-version-check", *requirements)


def commit_a_copy(source):
    """With work that is not committed yet, and without what git ignores."""
    source.mkdir()
    git = ["git", f"--git-dir={source}.git", f"--work-tree={PROJECT}"]
    call("git", "init", "-q", "--bare", f"{source}.git")
    call(*git, "add", "--all", cwd=PROJECT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    call(*git, *author, "commit", "-q", "--no-gpg-sign", "-m", "A copy")
    call("git", "clone", "-q", f"{source}.git", source)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The environment's bin directory. What it was installed from is gone."""
    work = tmp_path_factory.mktemp(request.param)
    commit_a_copy(source := work / "source")
    requirement = f"git+{source.as_uri()}"
    if request.param == "wheel":
        # Unless it is told otherwise, this builds the sdist and then the wheel from that.
        builder = new_environment(work / "builder", "build", "setuptools", "wheel")
        call(builder / "python", "-m", "build", "--no-isolation", source)
        (requirement,) = source.glob("dist/*.whl")
    directory = new_environment(work / "an environment", requirement)
    shutil.rmtree(source)
    return directory


def test_it_installs_its_service_and_does_the_main_job(installed, bare_server, sandbox):
    server, options = bare_server, {"command": installed / "collectagent", "cwd": "/"}
    server.env["PATH"] = os.defpath  # So hooks get the system's Python, and nothing of ours.
    server.run("install-service", "--link=all", *(f"--hook={name}" for name in HOOKS), **options)
    unit = server.path("/etc/systemd/system/collectagent.service")
    assert f'ExecStart="{installed}/collectagent"\n' in unit.read_text()
    assert server.path("/etc/collectagent/collectagent.yaml").read_bytes() == (
        (PROJECT / "etc/collectagent.yaml").read_bytes()
    )
    server.write("/etc/collectagent/hooks.d/10-motd", FILES["hooks.d/10-motd"], 0o755)
    server.write("/etc/collectagent/templates/etc/greeting", "{{greeting}}")
    server.boot(sandbox.block())
    for greeting in ("hello", "hej"):
        handle = sandbox.new_handle()
        sandbox.metadata = {"completion-handle": handle, "greeting": greeting}
        sandbox.metadata["hosts"] = {greeting: "10.0.0.5"}
        server.once(**options)
        assert server.path("/etc/motd").read_text() == f"{greeting}\n"
        assert server.path("/etc/greeting").read_text().strip() == greeting
        assert f"10.0.0.5 {greeting}\n" in server.path("/etc/hosts").read_text()
        signal = sandbox.signals[-1]
        assert (signal.handle, signal.success, signal.reason) == (handle, True, "5 hooks applied")
    assert "running" not in server.once(**options).stderr
    server.run("status", **options)
    old_name = server.path("/opt/aws/bin/cfn-signal")
    server.run("-e", "0", "--id", "old", sandbox.new_handle(), command=old_name)
    assert sandbox.signals[-1].id == "old"


def test_an_authors_project_gets_the_kit(installed, tmp_path):
    pip_install(installed, "pytest")
    (tmp_path / "hooks.d").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, "utf-8")
        (tmp_path / name).chmod(0o775)
    assert "1 passed" in call(installed / "python", "-m", "pytest", cwd=tmp_path)
