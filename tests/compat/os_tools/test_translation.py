"""From a server's INI file to the agent's settings."""

from pathlib import Path

import pytest

from collectagent.compat.os_tools.options import parse_arguments
from collectagent.compat.os_tools.translation import IniLoader
from collectagent.errors import ConfigError
from tests.compat.os_tools.old_server import CONF

EVERY_TRANSPORT = """\
[DEFAULT]
command = os-refresh-config --timeout 7200
polling_interval = 12
splay = 20

[cfn]
metadata_url = https://heat.example.test:8000/v1/
stack_name = shop
access_key_id = KEY
secret_access_key = secret
path = web.Metadata
path = db.Metadata.app
ca_certificate = /etc/pki/heat.pem

[heat]
auth_url = https://id.example.test/identity/v3
user_id = user
password = ex%am#ple
project_id = project
stack_id = shop/1111
resource_name = web
region_name =

[request]
metadata_url = https://swift.example.test/v1/AUTH_x/o?temp_url_sig=a%2F&temp_url_expires=2

[zaqar]
auth_url = https://id.example.test:5000/v3
user_id = user
password = example
project_id = project
queue_id = queue
region_name = null
use_websockets = True
ca_file = /etc/pki/zaqar.pem
"""


@pytest.fixture
def settings_from(disk):
    def translate(text, *argv):
        disk.write(CONF, text)
        return IniLoader(parse_arguments(argv)).local

    return translate


def test_every_transports_section_reaches_its_source(settings_from):
    found = settings_from(EVERY_TRANSPORT)
    assert found.collectors == ("heat_local", "ec2", "cfn", "heat", "request", "local", "zaqar")
    assert (found.polling_interval, found.min_polling_interval, found.splay) == (12, 1, 20)
    assert found.cfn.path == (("web", "Metadata"), ("db", "Metadata", "app"))
    assert found.cfn.ca_certificate == Path("/etc/pki/heat.pem")
    assert found.heat.credentials == (("user", "ex%am#ple"),)
    assert found.heat.region_name == found.zaqar.region_name == ""
    assert found.request.metadata_url.endswith("?temp_url_sig=a%2F&temp_url_expires=2")
    assert found.zaqar.ca_certificate == Path("/etc/pki/zaqar.pem")


def test_the_stub_polls_what_needs_no_settings_and_reads_no_native_file(settings_from, disk):
    disk.write("/etc/collectagent/collectagent.yaml", "polling_interval: 5")
    found = settings_from("[DEFAULT]\ncommand = os-refresh-config")
    assert (found.collectors, found.polling_interval) == (("heat_local", "ec2", "local"), 30)
    assert (found.templates_dir, found.deployments.enabled, found.completion.path) == (
        None,
        False,
        (),
    )


def test_a_bad_value_matters_only_in_a_section_that_is_used(settings_from):
    text = "[request]\nmetadata_url = swift.example.test"
    assert settings_from(text, "local").collectors == ("local",)
    with pytest.raises(ConfigError, match=r"\.conf: request\.metadata_url: must be a URL"):
        settings_from(text, "request")
