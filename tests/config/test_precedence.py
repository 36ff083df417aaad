import json
import logging
from pathlib import Path

import pytest

from collectagent.config import layers
from collectagent.config.loader import Loader, active_sources, resolve
from collectagent.errors import ConfigError
from collectagent.system.log import log

STACK = {"stack_name": "overcloud", "path": "Config.Metadata"}
BOOT_KEY = {"access_key_id": "boot", "secret_access_key": "boot-secret"}
CFN = {"metadata_url": "http://heat.test/v1/", **STACK, **BOOT_KEY}


def test_flags_beat_the_file_which_beats_the_polled_block_which_beats_the_boot_block(guest):
    def interval(**places):
        settings = guest.load(**places)
        return settings.polling_interval, settings.origin("polling_interval")

    polled = {"polling_interval": 2}
    assert interval() == (30, "the default")
    assert interval(boot={"polling_interval": 1}) == (1, "the boot block")
    assert interval(polled=polled) == (2, "the polled os-collect-config block")
    assert interval(file="polling_interval: 3", polled=polled) == (3, str(guest.settings))
    assert interval(flags={"polling_interval": "4"}, polled=polled) == (4, "the command line")


def test_a_section_is_put_together_setting_by_setting(guest):
    cfn = guest.load(
        "cfn: {timeout: 3}", boot={"cfn": CFN}, polled={"cfn": {"stack_name": "new"}}
    ).cfn
    assert (cfn.timeout, cfn.stack_name, cfn.path) == (3, "new", (("Config", "Metadata"),))


def test_metadata_supplies_nothing_but_sources_the_rollout_and_intervals(guest):
    supplied = {
        name for name in layers.READERS if layers.from_metadata({name: ""}, polled=True).values
    }
    sections = ("cfn.", "heat.", "request.", "zaqar.", "rollout.")
    remote = {name for name in supplied if name.startswith(sections)}
    assert "rollout.etcd" in remote
    assert supplied - remote == {"collectors", "polling_interval", "min_polling_interval", "splay"}
    block = {
        "command": "touch /tmp/x",
        "hooks_dir": "/tmp",
        "https_proxy": "http://elsewhere.test",
        "local": {"path": "/etc"},
        "ec2": {"metadata_url": "http://elsewhere.test"},
        "deployments": {"hooks_dir": "/tmp"},
        "cfn": {"credential_file": "/etc/shadow", "heat_metadata_hint": "/etc/shadow"},
        "cfn.instance_identity": True,
        "cfn.dialect": "heat",
        "rollout": {"client_certificate": "/etc/shadow", "client_key": "/etc/shadow"},
        "reboot_command": "touch /tmp/x",
        "cfn_init": {"enabled": True},
        "zaqar": {"use_websockets": True},
        "heat": "not a section",
    }
    assert guest.load(boot=block, polled=block)._replace(mistakes=()) == resolve([])


def test_a_bad_polled_value_is_passed_over_so_that_polls_can_bring_its_correction(guest):
    settings = guest.load(boot={"cfn": CFN}, polled={"cfn": {"path": "Config"}, "splay": 5})
    assert (settings.cfn.path, settings.splay) == ((("Config", "Metadata"),), 5)
    assert "cfn.path: 'Config' must be RESOURCE.Metadata" in settings.mistakes[0]


@pytest.mark.parametrize("place", ["boot", "polled"])
@pytest.mark.parametrize(
    ("block", "said"),
    [
        ({"rolout": {"group": "web"}}, "no setting rolout: did you mean rollout?"),
        ({"rollout": {"grop": "web"}}, "did you mean rollout.group?"),
        ({"rollout": "web"}, "rollout must hold settings, such as group"),
        ({"on_failure": "rollback"}, "may not set on_failure: put it in the settings file"),
        ({"health": {"within": 5}}, "may not set health.within: put it in the settings file"),
        (
            {"collectors": ["ec2", "requets", "local"]},
            "may not collect requets: use heat_local, cfn",
        ),
    ],
)
def test_what_a_block_cannot_set_is_named_with_the_remedy(guest, place, block, said):
    [mistake] = guest.load(**{place: block}).mistakes
    assert place in mistake and said in mistake


def test_a_mistake_is_logged_once_and_os_collect_configs_options_never(guest, monkeypatch):
    said = []
    monkeypatch.setattr(log, "log", lambda level, _, text: said.append((level, text)))
    loader = Loader()
    for splay in range(3):
        theirs = {"command": "os-refresh-config", "zaqar": {"use_websockets": True}}
        loader.load({**theirs, "splay": splay, "on_failure": "retry"})
    [warning] = (text for level, text in said if level == logging.WARNING)
    assert "on_failure" in warning


def test_a_bad_value_in_the_boot_block_is_an_error(guest):
    with pytest.raises(ConfigError, match=r"the boot block: cfn\.path"):
        guest.load(boot={"cfn": {"path": "Config"}})


@pytest.mark.parametrize("unset", [{}, {"region_name": ""}, {"region_name": None}])
def test_an_absent_an_empty_and_a_null_region_are_all_unset(guest, unset):
    assert guest.load(boot={"heat": unset}).heat.region_name == ""


def test_credentials_come_newest_first_and_the_polled_pair_is_the_newest(guest):
    polled = {"cfn": {"access_key_id": "polled", "secret_access_key": "polled-secret"}}
    file = "cfn: {access_key_id: file, secret_access_key: file-secret}"
    found = guest.load(file, boot={"cfn": CFN}, polled=polled).cfn.credentials
    assert found == tuple((name, f"{name}-secret") for name in ("polled", "file", "boot"))


def test_a_repeated_pair_counts_once_and_half_a_pair_completes_another(guest):
    found = guest.load(boot={"cfn": CFN}, polled={"cfn": CFN}).cfn.credentials
    assert found == (("boot", "boot-secret"),)
    found = guest.load(polled={"cfn": {"secret_access_key": "new"}}).cfn.credentials
    assert found == (("boot", "new"), ("boot", "boot-secret"))


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v1/\r\n\r\n"])
@pytest.mark.parametrize("base", ["http://heat.test:8000", "https://[fd00::1]/heat-api-cfn"])
def test_the_hint_gives_heats_url_with_or_without_its_v1(guest, base, ending):
    guest.hint.write_bytes((base + ending).encode("utf-8-sig"))
    settings = guest.load(boot={"cfn": {**STACK, **BOOT_KEY}})
    assert settings.cfn.metadata_url == f"{base}/v1/"
    assert settings.origin("cfn.metadata_url") == str(guest.hint)


def test_the_hint_is_read_only_when_nothing_else_gives_the_url(guest):
    guest.hint.write_text("heat.test")
    assert guest.load(boot={"cfn": CFN}).cfn.metadata_url == CFN["metadata_url"]
    with pytest.raises(ConfigError, match="cfn-metadata-server must be a URL"):
        guest.load(boot={"cfn": STACK})


def test_boot_data_and_a_hint_that_come_after_the_start_are_noticed(guest):
    loader = Loader()
    assert active_sources(loader.load({})) == ["heat_local", "local"]
    guest.load(boot={"cfn": {**STACK, **BOOT_KEY}})
    with pytest.raises(ConfigError, match=r"needs cfn\.metadata_url.*cfn-metadata-server"):
        active_sources(loader.load({}))
    guest.hint.write_text("http://heat.test")
    assert active_sources(loader.load({})) == ["cfn", "local"]


@pytest.mark.parametrize(
    ("file", "collectors", "expected"),
    [
        ("", ["ec2", "cfn", "local"], ["cfn", "local"]),
        ("", ["ec2", "CFN", "local", "novel", {}], ["cfn", "local"]),
        ("", '["ec2", "cfn", "local"]', ["cfn", "local"]),
        ("collectors: [ec2, cfn]", ["cfn", "local"], ["ec2", "cfn"]),
        ("heat_local: {merge: true}", ["cfn"], ["heat_local", "cfn"]),
        ("collectors: [heat_local]", ["cfn"], ["heat_local"]),
    ],
)
def test_ec2_and_boot_data_are_merged_only_when_a_person_asks(guest, file, collectors, expected):
    settings = guest.load(file, boot={"collectors": collectors, "cfn": CFN})
    assert active_sources(settings) == expected


def test_the_nulls_that_heat_leaves_after_a_transport_switch_hide_the_boot_block(guest):
    polled = {"cfn": dict.fromkeys(CFN), "request": {"metadata_url": "http://swift.test/o"}}
    assert active_sources(guest.load(boot={"cfn": CFN}, polled=polled)) == ["request", "local"]


@pytest.mark.parametrize(
    ("file", "missing"),
    [
        ("collectors: [request]", "request.metadata_url"),
        ("cfn: {stack_name: s}", "cfn.path"),
        ("heat: {resource_name: r}", "heat.user_id with heat.password"),
    ],
)
def test_a_source_that_is_half_set_up_says_what_it_lacks(guest, file, missing):
    with pytest.raises(ConfigError, match=f"needs.*{missing}"):
        active_sources(guest.load(file))


def test_a_reload_takes_a_good_file_and_keeps_the_settings_over_a_bad_one(guest):
    guest.settings.write_text("splay: 1")
    loader = Loader()
    guest.settings.write_text("splay: soon")
    with pytest.raises(ConfigError):
        loader.reload()
    assert loader.load({}).splay == 1
    guest.settings.write_text("splay: 2")
    loader.reload()
    assert loader.load({}).splay == 2


def test_relative_paths_mean_the_same_from_any_directory(guest, tmp_path, monkeypatch):
    guest.settings.write_text("hooks_dir: hooks\nlocal: {path: [../data]}")
    monkeypatch.chdir(tmp_path)
    loader = Loader(Path("etc/collectagent/collectagent.yaml"), {"state_dir": "state"})
    monkeypatch.chdir("/")
    loader.reload()
    assert loader.local.hooks_dir == tmp_path / "etc/collectagent/hooks"
    assert loader.local.local.path == (tmp_path / "etc/data",)
    assert loader.local.state_dir == tmp_path / "state"


def test_the_boot_mark_follows_what_the_boot_data_says_and_not_its_layout(guest, tmp_path):
    loader = Loader()
    assert loader.boot_mark() == ""
    guest.boot.write_text('{"a": 1, "b": 2}')
    first = loader.boot_mark()
    copy = tmp_path / "var/lib/cloud/data/cfn-init-data"
    copy.parent.mkdir(parents=True)
    copy.write_text(json.dumps({"b": 2, "a": 1}, indent=2))
    assert loader.boot_mark() == first != ""
    guest.boot.write_text('{"a": 1, "b": 33}')
    assert loader.boot_mark() not in ("", first)


@pytest.mark.parametrize("file", ["", "heat_local: {merge: true}", "collectors: heat_local local"])
def test_another_servers_boot_data_supplies_nothing_and_is_no_source(guest, file):
    guest.load(file, boot={"cfn": CFN, "splay": 5})
    loader = Loader()
    without = loader.load({}, boot_data=False)
    assert (without.splay, without.cfn.credentials) == (0, ())
    assert active_sources(without) == ["local"]
    assert loader.load({}).splay == 5


ETCD, S3 = "https://etcd:2379", "https://bucket.example/locks"


def test_the_stronger_place_chooses_the_groups_store(guest):
    rollout = guest.load(boot={"rollout": {"etcd": ETCD}}, polled={"rollout": {"s3": S3}}).rollout
    assert (rollout.etcd, rollout.s3) == ((), S3)


def test_one_place_may_not_name_two_stores(guest):
    both = {"rollout": {"etcd": ETCD, "s3": S3}}
    settings = guest.load(polled=both)
    assert not (settings.rollout.etcd and settings.rollout.s3)
    assert "both set: keep one" in settings.mistakes[0]
    with pytest.raises(ConfigError, match="both set: keep one"):
        guest.load(f"rollout: {{etcd: '{ETCD}', s3: '{S3}'}}")
