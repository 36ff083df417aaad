"""The list of sources, and the manual's way to add one."""

import re
import shutil
import sys
from pathlib import Path

from collectagent.config.settings import REMOTE_SOURCES, SOURCES
from collectagent.sources.catalog import KINDS
from tests.fakes.messages import Reply

PROJECT = Path(__file__).parents[2]


def test_the_settings_and_the_catalog_agree_on_the_sources():
    assert set(KINDS) == set(SOURCES)
    assert {name for name, kind in KINDS.items() if kind.remote} == set(REMOTE_SOURCES)


def test_a_source_that_is_added_as_the_manual_says_is_set_up_and_polled(
    bare_server, sandbox, tmp_path
):
    page = (PROJECT / "docs/architecture.md").read_text()
    section, code, _ = re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)
    settings = 'collectors: [consul]\nconsul: {url: "http://127.0.0.1:8500", key: web/config}'
    sources = shutil.copytree(PROJECT / "collectagent", tmp_path / "collectagent") / "sources"
    (sources / "consul.py").write_text(code)
    listed = "from collectagent.sources.consul import ConsulSource\n\\g<0>ConsulSource,"
    declared = sources.parent / "config/settings.py"
    text = declared.read_text().replace("REMOTE_SOURCES = (", 'REMOTE_SOURCES = ("consul", ')
    text = text.replace("class Settings(", f"{section}class Settings(")
    declared.write_text(text.replace("    origins:", "    consul: Consul = Consul()\n    origins:"))
    catalog = sources / "catalog.py"
    catalog.write_text(re.sub(r"(?m)^_ALL.*", listed, catalog.read_text()))

    def run(*words, settings=settings, expect=0):
        settings = settings.replace("http://127.0.0.1:8500", sandbox.origin)
        bare_server.write("/etc/collectagent/collectagent.yaml", settings)
        options = {"command": sys.executable, "cwd": tmp_path, "expect": expect}
        done = bare_server.run("-m", "collectagent", *words, **options)
        return done.stdout + done.stderr

    sandbox.intercept = lambda request, _: Reply(200, b'{"from": "%s"}' % request.path.encode())
    run("--once", "--timeout", 20)
    assert run("get", "from") == "/v1/kv/web/config\n"
    assert "consul.timeout" in run("check", settings=settings.replace("}", ", timeout: 3}"))
    mistaken = settings.replace("key:", "kee:")
    assert "did you mean consul.key?" in run("check", settings=mistaken, expect=2)
