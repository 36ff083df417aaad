import re

from collectagent.config.layers import READERS, SHARED
from collectagent.config.loader import active_sources, resolve
from collectagent.config.settings import Settings, defaults
from tests.config import reference


def test_the_shipped_file_changes_nothing(guest, project):
    assert guest.load((project / "etc/collectagent.yaml").read_bytes()) == resolve([])


def test_the_shipped_files_examples_load(guest, project):
    shipped = (project / "etc/collectagent.yaml").read_text()
    settings = guest.load(re.sub(r"^#(?=[a-z]|  )", "", shipped, flags=re.MULTILINE))
    assert active_sources(settings) == ["cfn", "local"]
    assert settings.ignore == (("build", "timestamp"), ("hosts", None, "last_seen"))
    assert len(settings.origins) == len(re.findall(r"^#\w+:|^#  \w+:", shipped, re.M)) - 7
    for name in (
        "polling_interval",
        "min_polling_interval",
        "hook_timeout",
        "completion",
        "health",
    ):
        assert settings.value(name) == defaults().value(name)


def test_the_reference_is_what_the_declarations_give():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "python -m tests.config.reference"


def test_the_reference_has_every_setting_with_a_default_that_reads_back():
    rows = re.findall(r"^\| (`[a-z][^|]*) \|([^|]*)\|[^|]+\|$", reference.page(), re.MULTILINE)
    cells = {name: (names, cell) for names, cell in rows for name in re.findall("`(.+?)`", names)}
    assert cells.keys() == READERS.keys()
    assert {name for name, (names, _) in cells.items() if "†" in names} == SHARED
    for name, (_, cell) in cells.items():
        if written := re.findall("`(.+?)`", cell):
            actual = Settings().value(name)
            assert READERS[name](written if isinstance(actual, tuple) else written[0]) == actual
