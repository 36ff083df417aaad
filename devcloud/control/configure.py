"""The files that the servers start from: settings, keys, Keystone's database and Swift's rings."""

import base64
import os
import pwd
import string

from control.layout import PASSWORD, PORTS, SERVER_ENV, SOURCE, STATE, SWIFT_STORES, URLS, VENV
from control.processes import run


def write_settings() -> None:
    values = {
        **URLS,
        **{f"{name}_port": port for name, port in PORTS.items()},
        "state": STATE,
        "venv": VENV,
        "password": PASSWORD,
        "user": pwd.getpwuid(os.geteuid()).pw_name,
    }
    values["service_login"] = _fill("parts/service-login", values)
    values["token_check"] = _fill("parts/token-check", values)
    for name in ("swift", *SWIFT_STORES):
        values["swift_defaults"] = _fill("parts/swift-defaults", {**values, "port": PORTS[name]})
        template, written = ("proxy", "proxy") if name == "swift" else ("store", name)
        text = _fill(f"swift-{template}.conf", {**values, "store": name})
        (STATE / f"swift-{written}.conf").write_text(text + "\n")
    for name in (
        "keystone.conf",
        "heat.conf",
        "heat-policy.yaml",
        "swift.conf",
        "zaqar.conf",
        "redis.conf",
    ):
        (STATE / name).write_text(_fill(name, values) + "\n")


def create_keystone_database() -> None:
    (STATE / "keys").mkdir(mode=0o700)
    for index in "01":
        (STATE / "keys" / index).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))
    manage = VENV / "bin/keystone-manage", "--config-file", STATE / "keystone.conf"
    run(*manage, "db_sync", env=SERVER_ENV)
    settings = {"password": PASSWORD, "region-id": "RegionOne"}
    settings |= {f"{side}-url": f"{URLS['keystone']}/v3" for side in ("public", "internal")}
    options = (f"--bootstrap-{key}={value}" for key, value in settings.items())
    run(*manage, "bootstrap", *options, env=SERVER_ENV)


def create_swift_rings() -> None:
    (STATE / "swift-devices/disk").mkdir(parents=True)
    for store in SWIFT_STORES:
        builder = VENV / "bin/swift-ring-builder", STATE / f"{store}.builder"
        run(*builder, "create", "4", "1", "0", env=SERVER_ENV)
        run(*builder, "add", f"r1z1-127.0.0.1:{PORTS[store]}/disk", "1", env=SERVER_ENV)
        run(*builder, "rebalance", env=SERVER_ENV)


def _fill(template: str, values: dict[str, object]) -> str:
    text = (SOURCE / "config" / f"{template}.in").read_text()
    return string.Template(text).substitute(values).strip()
