"""`ec2` and `nova`, against a metadata server and a config drive of the tests' own."""

import json
import os

import pytest

from collectagent.cloud.client import Cloud
from collectagent.cloud.route import Route
from collectagent.config.settings import InstanceData
from collectagent.errors import Unavailable
from collectagent.sources.instance import Ec2Source, NovaSource
from tests.fakes import Sandbox
from tests.fakes.messages import Reply

PAGES = {
    "/ec2/": "hostname\r\n\nplacement/\npublic-keys/\niam/\nrole=web",
    "/ec2/hostname": "web-0",
    "/ec2/role%3Dweb": "yes",
    "/ec2/placement/": "zone",
    "/ec2/placement/zone": "nova",
    "/ec2/public-keys/": "0=my key",
    "/ec2/public-keys/0/": "openssh-key",
    "/ec2/public-keys/0/openssh-key": "ssh-ed25519 AAAA\n",
    "/ec2/iam/": "security-credentials/",
    "/nova": json.dumps({"admin_pass": "not wanted", "meta": {"role": "web"}}),
}
SERVED = {
    "ec2": {
        "hostname": "web-0",
        "placement": {"zone": "nova"},
        "public-keys": {"0": {"openssh-key": "ssh-ed25519 AAAA\n"}},
        "iam": {},
        "role=web": "yes",
    },
    "nova": {"role": "web"},
}
ON_DRIVE = {"from": "the drive"}


def serve(request, _connection):
    return Reply(200, PAGES[request.path].encode()) if request.path in PAGES else Reply(404)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("COLLECTAGENT_ROOT", str(tmp_path))
    put(tmp_path / "proc/sys/kernel/random/boot_id", "first")
    return tmp_path


@pytest.fixture
def service():
    with Sandbox() as server:
        server.intercept = serve
        yield server


@pytest.fixture(params=[Ec2Source, NovaSource])
def kind(request):
    return request.param


@pytest.fixture
def drive(root):
    put(root / "a drive/ec2/latest/meta-data.json", json.dumps(ON_DRIVE))
    put(root / "a drive/openstack/latest/meta_data.json", json.dumps({"meta": ON_DRIVE}))
    return root / "a drive"


@pytest.fixture
def device(root, monkeypatch):
    """A labelled drive that is not mounted, and a `mount` that fails unless a test replaces it."""
    put(root / "dev/sr0", "")
    put(root / "proc/mounts", "proc /proc proc rw 0 0\n")
    (root / "dev/disk/by-label").mkdir(parents=True)
    (root / "dev/disk/by-label/config-2").symlink_to("../../sr0")
    put(root / "bin/mount", "#!/bin/sh\necho must be superuser >&2; exit 32")
    put(root / "bin/umount", f'#!/bin/sh\nmv "$1" "{root}/unmounted"')
    for program in (root / "bin").iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    return root / "dev/sr0"


def source(kind, service, drive=None, route=None):
    return kind(InstanceData(f"{service.origin}/{kind.name}", drive), Cloud(route))


def test_without_a_drive_the_service_is_read_and_never_through_a_proxy(kind, service, monkeypatch):
    with Sandbox() as proxy:
        monkeypatch.setenv("http_proxy", proxy.origin)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        found = source(kind, service, route=Route(http_proxy=proxy.origin)).fetch({})
        assert (found.document, proxy.connections) == (SERVED[kind.name], 0)


def test_it_is_read_once_per_boot_however_often_the_agent_starts(kind, service, root):
    memo = source(kind, service).fetch({}).memo
    service.requests.clear()
    assert source(kind, service).fetch(memo)[:2] == (None, memo)
    assert not service.requests
    put(root / "proc/sys/kernel/random/boot_id", "second")
    assert source(kind, service).fetch(memo).document == SERVED[kind.name]


def test_the_drive_comes_first_unless_it_lacks_the_file(kind, service, drive):
    assert source(kind, service, drive).fetch({}).document == ON_DRIVE
    assert not service.requests
    (drive / kind.file_on_drive).unlink()
    assert source(kind, service, drive).fetch({}).document == SERVED[kind.name]


def test_a_mounted_drive_is_found_by_its_label(kind, service, drive, device, root):
    put(root / "proc/mounts", f"{device} {root}/a\\040drive iso9660 ro 0 0\n")
    service.intercept = lambda *_: Reply(404)
    assert source(kind, service).fetch({}).document == ON_DRIVE


def test_another_drive_is_mounted_read_only_and_unmounted(service, drive, device, root):
    put(root / "bin/mount", f'#!/bin/sh\n[ "$2 $5" = "ro {device}" ] && cp -R "{drive}"/* "$6"')
    assert source(Ec2Source, service).fetch({}).document == ON_DRIVE
    assert (root / "unmounted/openstack").is_dir()


def test_a_drive_that_cannot_be_mounted_gives_way_unless_it_has_served(service, drive, device):
    assert source(Ec2Source, service).fetch({}).document == SERVED["ec2"]
    last_boot = {**source(Ec2Source, service, drive).fetch({}).memo, "boot": "earlier"}
    with pytest.raises(Unavailable, match=r"mount of the config drive.*must be superuser"):
        source(Ec2Source, service).fetch(last_boot)


def test_novas_service_beats_its_frozen_drive_and_never_gives_way_again(
    service, drive, device, root
):
    put(root / "proc/mounts", f"{device} {root}/a\\040drive iso9660 ro 0 0\n")
    answer = source(NovaSource, service).fetch({"boot": "earlier", "drive": True})
    assert answer.document == SERVED["nova"]
    service.intercept = lambda *_: Reply(503)
    with pytest.raises(Unavailable, match="503"):
        source(NovaSource, service).fetch({**answer.memo, "boot": "earlier"})


@pytest.mark.parametrize("entry", ["hostname", "placement/"])
def test_a_listed_entry_that_does_not_exist_is_left_out(service, entry):
    service.intercept = lambda r, c: Reply(404) if r.path == f"/ec2/{entry}" else serve(r, c)
    expected = {key: value for key, value in SERVED["ec2"].items() if key != entry.rstrip("/")}
    assert source(Ec2Source, service).fetch({}).document == expected


def test_a_listing_that_does_not_exist_is_an_outage(service):
    service.intercept = lambda *_: Reply(404)
    with pytest.raises(Unavailable, match="404"):
        source(Ec2Source, service).fetch({})


def test_a_token_is_fetched_once_if_the_service_wants_one(kind, service):
    def guarded(request, connection):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return Reply(200, b"granted")
        allowed = request.headers["X-aws-ec2-metadata-token"] == "granted"
        return serve(request, connection) if allowed else Reply(401)

    service.intercept = guarded
    assert source(kind, service).fetch({}).document == SERVED[kind.name]
    assert [request.method for request in service.requests].count("PUT") == 1


def test_a_server_without_key_value_metadata_has_an_empty_document(service):
    service.intercept = lambda *_: Reply(200, b'{"uuid": "x"}')
    assert source(NovaSource, service).fetch({}).document == {}


def test_one_failed_entry_is_an_outage_and_never_a_partial_view(service):
    service.intercept = lambda r, c: Reply(500) if r.path.endswith("zone") else serve(r, c)
    with pytest.raises(Unavailable, match="answered 500"):
        source(Ec2Source, service).fetch({})


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (b"deeper/", "does not come to an end"),
        (b"w\n" * 501, "does not come to an end"),
        (b"x" * 2**21, "1 MiB"),
        (b"<html>Log in</html>", "web page"),
    ],
    ids=["deep", "wide", "large", "page"],
)
def test_a_listing_that_is_nonsense_is_given_up(service, page, cause):
    service.intercept = lambda *_: Reply(200, page)
    with pytest.raises(Unavailable, match=cause):
        source(Ec2Source, service).fetch({})
