import datetime
import shutil

import pytest
import trustme

from collectagent.cloud.http import Call, Http
from collectagent.cloud.route import Route
from collectagent.config.layers import from_metadata
from collectagent.config.loader import resolve
from collectagent.errors import Unavailable
from tests.cloud.guest import EVERY_TRANSPORT, METADATA, Guest, serving
from tests.fakes import Sandbox
from tests.fakes.messages import Reply


@pytest.fixture
def heat(tls):
    with Sandbox(METADATA, tls=tls) as sandbox:
        yield sandbox


@pytest.mark.parametrize("errand", EVERY_TRANSPORT)
def test_a_private_ca_is_trusted_in_each_of_three_ways_and_not_otherwise(
    heat, errand, ca_file, monkeypatch
):
    assert "name that in the ca_certificate setting" in Guest(heat, errand).problem()
    assert not heat.requests
    assert Guest(heat, errand, ca_certificate=ca_file).problem() is None
    # The second is where OpenSSL finds the system's store.
    for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        with monkeypatch.context() as changed:
            changed.setenv(variable, ca_file)
            assert Guest(heat, errand).problem() is None


def test_the_ca_in_heats_block_serves_signals_too(heat, ca_file):
    settings = resolve([from_metadata({"cfn": {"ca_certificate": ca_file}}, polled=False)])
    guest = Guest(heat, "signal token")
    guest.cloud.http.use(Route.of(settings))
    assert guest.problem() is None


def test_the_setting_adds_to_the_systems_store(heat, errand, ca_file, tmp_path, monkeypatch):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    assert Guest(heat, errand, ca_certificate=str(tmp_path / "other.pem")).problem() is None


def test_a_ca_installed_later_needs_no_restart(heat, errand, ca_file, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "store.pem"))
    guest = Guest(heat, errand)
    assert "not trusted" in guest.problem()
    shutil.copy(ca_file, tmp_path / "store.pem")
    assert guest.problem() is None


def test_an_unusable_ca_file_is_named_until_it_is_mended(heat, errand, ca_file, tmp_path):
    guest = Guest(heat, errand, ca_certificate=str(tmp_path / "ca.pem"))
    assert "ca.pem: No such file" in guest.problem()
    (tmp_path / "ca.pem").write_text("text")
    assert "ca.pem: it is not in PEM form" in guest.problem()
    shutil.copy(ca_file, tmp_path / "ca.pem")
    assert guest.problem() is None


@pytest.mark.parametrize(
    ("name", "year", "remedy"),
    [("elsewhere.test", 2999, "use a name that"), ("127.0.0.1", 2001, "this server's clock")],
)
def test_a_wrong_or_old_certificate_is_refused(errand, authority, ca_file, name, year, remedy):
    certificate = authority.issue_cert(name, not_after=datetime.datetime(year, 1, 1))
    with Sandbox(METADATA, tls=serving(certificate)) as heat:
        assert remedy in Guest(heat, errand, ca_certificate=ca_file).problem()
        assert not heat.requests


def test_insecure_holds_for_its_own_call_only(heat):
    client = Http()
    assert client.send(Call("GET", heat.origin + "/none", insecure=True)).status == 404
    with pytest.raises(Unavailable, match="not trusted"):
        client.send(Call("GET", heat.origin + "/none"))


def test_no_redirect_leads_out_of_tls(heat, ca_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    with Sandbox() as plain:
        heat.intercept = lambda *_: Reply(302, b"", {"Location": plain.url})
        assert "not followed" in Guest(heat, "poll request").problem()
        assert plain.connections == 0
