import re

import pytest

from collectagent.cloud.route import Route
from tests.cloud.guest import EVERY_TRANSPORT, METADATA, Guest, has_ipv6
from tests.cloud.proxy import Proxy
from tests.fakes import Sandbox


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


@pytest.fixture
def start(scheme, tls, ca_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", ca_file)
    return lambda host="127.0.0.1": Sandbox(
        METADATA, host=host, tls=tls if scheme == "https" else None
    )


@pytest.fixture
def heat(start):
    with start() as sandbox:
        yield sandbox


@pytest.fixture
def proxy():
    with Proxy() as running:
        yield running


@pytest.mark.parametrize("errand", EVERY_TRANSPORT)
def test_the_proxy_in_the_settings_carries_everything(heat, errand, scheme, proxy):
    assert Guest(heat, errand, **{f"{scheme}_proxy": proxy.origin}).problem() is None
    assert len(proxy.requests) == heat.connections > 0


@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_the_environments_proxy_and_no_proxy_count(heat, errand, scheme, proxy, spell, monkeypatch):
    monkeypatch.setenv(spell(f"{scheme}_proxy"), proxy.origin)
    assert Guest(heat, errand).problem() is None
    assert len(proxy.requests) == 1
    assert Guest(heat, errand, no_proxy="127.0.0.0/8").problem() is None
    monkeypatch.setenv(spell("no_proxy"), "*")
    assert Guest(heat, errand, **{f"{scheme}_proxy": proxy.origin}).problem() is None
    assert len(proxy.requests) == 1


def test_a_proxys_password_goes_to_the_proxy_alone(heat, errand, scheme, proxy):
    def through(password):
        address = proxy.origin.replace("http://", f"me:{password}@")
        return Guest(heat, errand, **{f"{scheme}_proxy": address}).problem()

    proxy.authorization = "Basic bWU6cEBzcw=="
    problem = through("wrong-password")
    assert re.search(r"\b407\b", problem)
    assert "proxy" in problem
    assert "wrong-password" not in problem
    assert through("p%40ss") is None
    assert not {"Authorization", "Proxy-Authorization"} & set(heat.requests[0].headers)


def test_a_proxy_that_is_down_gets_the_blame(heat, errand, scheme):
    with Proxy() as proxy:
        guest = Guest(heat, errand, **{f"{scheme}_proxy": proxy.origin})
    assert guest.problem().startswith("cannot connect to the proxy for 127.0.0.1")


def test_a_proxy_behind_tls_may_have_the_private_ca(
    heat, errand, scheme, tls, ca_file, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
    with Proxy(tls) as proxy:
        through = {f"{scheme}_proxy": proxy.origin}
        assert "certificate of the proxy for" in Guest(heat, errand, **through).problem()
        assert Guest(heat, errand, ca_certificate=ca_file, **through).problem() is None
        assert len(proxy.requests) == 1


@pytest.mark.skipif(not has_ipv6(), reason="::1 cannot be bound")
@pytest.mark.parametrize("errand", EVERY_TRANSPORT)
def test_an_ipv6_literal_works_directly_and_through_a_proxy(start, errand, scheme, proxy):
    through = {f"{scheme}_proxy": proxy.origin}
    with start("::1") as heat:
        assert Guest(heat, errand, no_proxy="::1", **through).problem() is None
        assert not proxy.requests
        assert Guest(heat, errand, **through).problem() is None
        assert proxy.requests


@pytest.mark.parametrize(
    ("entry", "exempt", "proxied"),
    [
        ("Cloud.test", "heat.cloud.test:8000", "othercloud.test"),
        (".cloud.test", "CLOUD.test", "cloud.test.example"),
        ("*.cloud.test", "heat.cloud.test", "test"),
        ("heat.test:80", "heat.test", "heat.test:8000"),
        ("192.0.2.1", "192.0.2.1:8000", "192.0.2.11"),
        ("192.0.2.1:8000", "192.0.2.1:8000", "192.0.2.1:8004"),
        ("192.0.2.0/25", "192.0.2.127", "192.0.2.128"),
        ("[fd00::1]", "[fd00:0::1]:8000", "[fd00::2]"),
        ("[fd00::1]:8000", "[fd00::1]:8000", "[fd00::1]:8004"),
        ("fd00::/64", "[fd00::9]", "192.0.2.1"),
    ],
)
def test_no_proxy_takes_domains_addresses_networks_and_ports(entry, exempt, proxied):
    route = Route(http_proxy="http://proxy.test", no_proxy=("other.test", entry))
    assert route.proxy_for(f"http://{exempt}/") == ""
    assert route.proxy_for(f"http://{proxied}/") == "http://proxy.test"
