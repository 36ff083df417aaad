"""Prints what Heat gives Nova: `user_data.py CFN_URL METADATA USER_DATA`. Run by Heat's Python."""

import json
import sys
from unittest.mock import Mock

import heat.common.config  # noqa: F401 (It registers options.)
from heat.engine.clients.os.nova import NovaClientPlugin

url, metadata, user_data = sys.argv[1:]
nova = Mock()
nova.context.clients.client_plugin.return_value.get_cfn_metadata_server_url.return_value = url
print(
    NovaClientPlugin.build_userdata(nova, json.loads(metadata), user_data, None, "SOFTWARE_CONFIG")
)
