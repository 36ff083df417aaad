import pytest

OWN = b"127.0.0.1 localhost\r\n# caf\xe9\n::1 ip6-localhost"
BEGIN, END = b"# BEGIN collectagent: edits inside this block are lost\n", b"# END collectagent\n"


@pytest.fixture
def kit(shipped):
    kit = shipped("etc-hosts")
    kit.write("/etc/hosts", OWN, 0o664)
    return kit


def content(kit):
    return kit.path("/etc/hosts").read_bytes()


@pytest.mark.parametrize(
    "hosts",
    [
        {"db": {"ip": "10.0.0.5", "aliases": "db.example"}, "mq": "fd00::6"},
        [
            {"ip": "10.0.0.5", "name": "db", "aliases": ["db.example"]},
            {"ip": "fd00::6", "name": "mq"},
        ],
        "# END collectagent\n10.0.0.5\tdb db.example\r\n\n  fd00::6 mq # the queue",
    ],
    ids=["map", "list", "text"],
)
def test_each_form_gives_the_same_block_and_the_rest_is_kept(kit, hosts):
    assert kit.run({"hosts": hosts}).status == "applied"
    assert content(kit) == OWN + b"\n" + BEGIN + b"10.0.0.5 db db.example\nfd00::6 mq\n" + END
    assert kit.path("/etc/hosts").stat().st_mode & 0o777 == 0o664


def test_the_block_changes_in_place_returns_after_a_boot_and_goes_with_its_key(kit):
    kit.write("/etc/hosts", b"above\n" + BEGIN + b"10.0.0.1 old\n" + END + b"below\n")
    kit.run({"hosts": {"db": "10.0.0.5"}})
    block = BEGIN + b"10.0.0.5 db\n" + END
    assert content(kit) == b"above\n" + block + b"below\n"
    kit.write("/etc/hosts", b"from cloud-init\n")
    kit.reboot()
    kit.run({"hosts": {"db": "10.0.0.5"}})
    assert content(kit) == b"from cloud-init\n" + block
    kit.run({})
    assert content(kit) == b"from cloud-init\n"


def test_hostile_values_change_nothing_and_a_rollback_succeeds(kit):
    good = {"hosts": {"db": "10.0.0.5"}}
    kit.run(good)
    applied = content(kit)
    for hosts, complaint in [
        ({"db\n10.6.6.6 bank": "10.0.0.5"}, "needs a host name"),
        ({"db": "fe80::1%x\n10.6.6.6 bank"}, "is not an IP address"),
        ({"db": 5}, "is not an IP address"),
        ("10.0.0.5", "needs a host name"),
        (["10.0.0.5 db"], "must be a map"),
    ]:
        result = kit.run({"hosts": hosts})
        assert (result.signal.status, content(kit)) == ("FAILURE", applied)
        assert complaint in result.signal.reason
    result = kit.run(good)
    assert (result.reason, result.signal.status, content(kit)) == ("retry", "SUCCESS", applied)


def test_a_block_that_has_lost_its_end_is_not_guessed_at(kit):
    kit.write("/etc/hosts", BEGIN + OWN)
    assert "mend it" in kit.run({"hosts": {"db": "10.0.0.5"}}).error
    assert content(kit) == BEGIN + OWN
