"""Which address of the metadata service is chosen. Nothing here connects to any."""

import pytest

from collectagent.cloud.aws_instance import _address
from collectagent.config.layers import from_person
from collectagent.config.loader import resolve
from collectagent.errors import ConfigError

ENDPOINT = "AWS_EC2_METADATA_SERVICE_ENDPOINT"


@pytest.mark.parametrize(
    ("mode", "endpoint", "setting", "chosen"),
    [
        ("", "", "", resolve([]).ec2.metadata_url),
        ("IPv4", "", "", resolve([]).ec2.metadata_url),
        ("IPv6", "", "", "http://[fd00:ec2::254]"),
        ("ipv6", "http://variable.test", "", "http://variable.test"),
        ("IPv6", "http://variable.test", "http://setting.test", "http://setting.test"),
    ],
)
def test_the_setting_beats_the_endpoint_which_beats_the_mode(
    monkeypatch, mode, endpoint, setting, chosen
):
    monkeypatch.setenv(ENDPOINT, endpoint)
    monkeypatch.setenv(f"{ENDPOINT}_MODE", mode)
    assert _address(resolve([from_person("the test", {"ec2.metadata_url": setting})])) == chosen


def test_another_mode_is_an_error(monkeypatch):
    monkeypatch.delenv(ENDPOINT, raising=False)
    monkeypatch.setenv(f"{ENDPOINT}_MODE", "6")
    with pytest.raises(ConfigError, match="ENDPOINT_MODE '6' is not one of ipv4, ipv6"):
        _address(resolve([]))
