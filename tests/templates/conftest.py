import pytest

from collectagent.system.log import secrets
from collectagent.templates.tree import render


@pytest.fixture(autouse=True)
def _forget_secrets():
    yield
    secrets.learn("templates", {})


@pytest.fixture(autouse=True)
def _stage_apart(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("staging")))


@pytest.fixture
def tree(tmp_path):
    def plant(files):
        for name, content in files.items():
            path = tmp_path / "templates" / name
            path.parent.mkdir(0o755, parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else content.encode()
            path.write_bytes(data)
            path.chmod(0o755 if data.startswith(b"#!") else 0o644)
        return tmp_path / "templates"

    return plant


@pytest.fixture
def rendered(tree, tmp_path):
    def make(text="new", control="", name="etc/x"):
        directory = tree({name: text, f"{name}.oac": control})
        files = render(directory, {}, tmp_path / "root")
        return next(file for file in files if file.name == f"/{name}")

    return make


@pytest.fixture
def target(tmp_path):
    """Where `rendered` goes, with a file already there."""
    path = tmp_path / "root/etc/x"
    path.parent.mkdir(parents=True)
    path.write_text("old")
    return path
