import pytest
import trustme

from tests.cloud.guest import forget_this_machines_network, serving


@pytest.fixture(autouse=True)
def plain_network(monkeypatch):
    forget_this_machines_network(monkeypatch)


@pytest.fixture(params=["poll cfn", "signal aws"])
def errand(request):
    return request.param


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture(scope="session")
def ca_file(authority, tmp_path_factory):
    path = tmp_path_factory.mktemp("ca") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return str(path)


@pytest.fixture(scope="session")
def tls(authority):
    return serving(authority.issue_cert("127.0.0.1", "::1", "localhost"))
