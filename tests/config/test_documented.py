import re

from collectagent.config.layers import READERS, from_metadata
from collectagent.config.resolve import active_sources, resolve
from collectagent.config.settings import defaults


def documented(project):
    """Each setting's default, from the rows of the tables."""
    text = (project / "docs/settings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`[a-z][^|]*) \|([^|]*)\|[^|]*\|$", text, re.MULTILINE)
    return {name: cell.strip() for names, cell in rows for name in re.findall("`(.+?)`", names)}


def test_the_shipped_file_changes_nothing(guest, project):
    assert guest.load((project / "etc/collectagent.yaml").read_bytes()) == resolve([])


def test_the_shipped_files_examples_load(guest, project):
    shipped = (project / "etc/collectagent.yaml").read_text()
    settings = guest.load(re.sub(r"^#(?=[a-z]|  )", "", shipped, flags=re.MULTILINE))
    assert active_sources(settings) == ["cfn", "local"]
    assert settings.ignore == (("build", "timestamp"), ("hosts", None, "last_seen"))
    assert len(settings.origins) == len(re.findall(r"^#\w+:|^#  \w+:", shipped, re.M)) - 5
    for name in ("polling_interval", "min_polling_interval", "hook_timeout", "completion"):
        assert settings.value(name) == defaults().value(name)


def test_the_manual_names_every_setting_and_no_other(project):
    assert documented(project).keys() == READERS.keys()


def test_the_manuals_defaults_are_the_real_ones(project, monkeypatch):
    monkeypatch.delenv("COLLECTAGENT_ROOT", raising=False)
    for name, cell in documented(project).items():
        if name.endswith(("access_key_id", "secret_access_key", "user_id", "password")):
            continue
        actual, written = defaults().value(name), re.findall("`(.+?)`", cell)
        if written:
            assert READERS[name](written if isinstance(actual, tuple) else written[0]) == actual
        else:
            assert not actual, name


def test_the_manual_names_the_settings_outside_sections_that_metadata_may_supply(project):
    text = (project / "docs/settings.md").read_text(encoding="utf-8")
    paragraph = text.partition("Metadata may supply")[2].partition("\n\n")[0]
    supplied = from_metadata(dict.fromkeys(READERS, ""), polled=True).values
    assert {name.partition(".")[0] for name in supplied} <= set(re.findall("`(.+?)`", paragraph))
