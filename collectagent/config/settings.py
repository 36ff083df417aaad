"""Every setting, with its type and its default. docs/settings.md says what each one means."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from collectagent.metadata.document import BLOCK as BLOCK
from collectagent.metadata.paths import Keys, Pattern
from collectagent.system import host
from collectagent.system.host import system_path

# The sources that have a field in Settings. sources/catalog.py lists all that there are.
REMOTE_SOURCES = ("cfn", "heat", "request", "zaqar")
INSTANCE_SOURCES = ("ec2", "nova")
SOURCES = ("heat_local", *INSTANCE_SOURCES, *REMOTE_SOURCES, "local")
DEFAULT_COLLECTORS = ("heat_local", "cfn", "heat", "request", "local", "zaqar")
METADATA_SERVICE = "http://169.254.169.254"


class Credential(NamedTuple):
    """An access key and its secret, or a Keystone user and its password."""

    name: str
    secret: str


class HeatLocal(NamedTuple):
    path: tuple[Path, ...] = ()
    merge: bool = False


class Local(NamedTuple):
    path: tuple[Path, ...] = ()


class Cfn(NamedTuple):
    metadata_url: str = ""
    stack_name: str = ""
    path: tuple[Keys, ...] = ()
    credentials: tuple[Credential, ...] = ()  # From every place that has a pair, newest first.
    heat_metadata_hint: Path | None = None
    region: str = ""
    credential_file: Path | None = None
    role: str = ""
    instance_identity: bool = False  # Pass over AWS_* variables and an unnamed role.
    dialect: str = "aws"  # Of the cfn-* commands, where AWS's and Heat's clash.
    ca_certificate: Path | None = None
    timeout: float = 10


class Heat(NamedTuple):
    auth_url: str = ""
    project_id: str = ""
    region_name: str = ""
    stack_id: str = ""
    resource_name: str = ""
    credentials: tuple[Credential, ...] = ()
    ca_certificate: Path | None = None
    timeout: float = 10


class Zaqar(NamedTuple):
    auth_url: str = ""
    project_id: str = ""
    region_name: str = ""
    queue_id: str = ""
    credentials: tuple[Credential, ...] = ()
    ca_certificate: Path | None = None
    timeout: float = 10


class Request(NamedTuple):
    metadata_url: str = ""
    ca_certificate: Path | None = None
    timeout: float = 10


class InstanceData(NamedTuple):
    metadata_url: str = ""
    config_drive: Path | None = None
    timeout: float = 10


class Completion(NamedTuple):
    path: tuple[Pattern, ...] = (("completion-handle",),)
    resource: str = ""  # Signalled through CloudFormation's SignalResource.
    fail_after: float = 120
    timeout: float = 30


class Deployments(NamedTuple):
    enabled: bool = True
    interrupted: str = "fail"
    timeout: float = 4 * 3600
    hooks_dir: tuple[Path, ...] = ()
    withdrawn: str = "finish"


class Health(NamedTuple):
    dir: Path
    within: float = 60
    steady_for: float = 0
    watch_for: float = 60


class Rollout(NamedTuple):
    etcd: tuple[str, ...] = ()
    group: str = ""
    at_once: int = 1
    ca_certificate: Path | None = None
    client_certificate: Path | None = None
    client_key: Path | None = None
    user: str = ""
    password: str = ""
    timeout: float = 5
    fail_after: float = 600
    s3: str = ""
    access_key_id: str = ""
    secret_access_key: str = ""
    region: str = ""


class CfnInit(NamedTuple):
    enabled: bool = False
    config_sets: tuple[str, ...] = ("default",)
    update_config_sets: tuple[str, ...] = ()  # Empty: the same as config_sets.


class Settings(NamedTuple):
    hooks_dir: Path
    templates_dir: Path | None
    state_dir: Path
    render_root: Path
    heat_local: HeatLocal
    local: Local
    cfn: Cfn
    deployments: Deployments
    health: Health
    heat: Heat = Heat()
    zaqar: Zaqar = Zaqar()
    request: Request = Request()
    ec2: InstanceData = InstanceData(f"{METADATA_SERVICE}/latest/meta-data")
    nova: InstanceData = InstanceData(f"{METADATA_SERVICE}/openstack/latest/meta_data.json")
    completion: Completion = Completion()
    rollout: Rollout = Rollout()
    cfn_init: CfnInit = CfnInit()
    on_failure: str = ""  # Empty: rollback if a health check is installed, else retry.
    missing_keys: str = "warn"
    drift: str = "report"
    reboot_command: tuple[str, ...] = ("systemctl", "reboot")
    cloud_init_timeout: float = 900
    metrics_file: Path | None = None
    collectors: tuple[str, ...] = DEFAULT_COLLECTORS
    polling_interval: float = 30
    min_polling_interval: float = 0.4
    splay: float = 0
    instance_id: str = ""
    hook_timeout: float = 1800
    stop_grace: float = 20
    ignore: tuple[Pattern, ...] = ()
    secrets: tuple[Pattern, ...] = ()
    ca_certificate: Path | None = None
    http_proxy: str = ""
    https_proxy: str = ""
    no_proxy: tuple[str, ...] = ()
    origins: Mapping[str, str] = {}  # Where each setting that is not a default came from.
    sections: Mapping[str, Any] = {}  # Of the sources that have no field here, by their names.

    @property
    def ignored(self) -> tuple[Pattern, ...]:
        return ((BLOCK,), ("deployments",), *self.completion.path, *self.ignore)

    @property
    def instance(self) -> str:
        """The id that this server goes by, in its state and in its signals."""
        return self.instance_id or host.instance_id()

    @property
    def authorities(self) -> tuple[Path, ...]:
        """Every `ca_certificate` that polls and signals trust."""
        found = (getattr(part, "ca_certificate", None) for part in (self, *self._servers()))
        return tuple(filter(None, found))

    @property
    def credentials(self) -> tuple[Credential, ...]:
        """Of every source."""
        return tuple(key for part in self._servers() for key in getattr(part, "credentials", ()))

    def section(self, name: str) -> Any:
        """A source's settings, or another section's."""
        return self.sections[name] if name in self.sections else getattr(self, name)

    def value(self, name: str) -> Any:
        """By its dotted name."""
        section, _, key = name.partition(".")
        return getattr(self.section(section), key) if key else self.section(section)

    def _servers(self) -> list[Any]:
        return [self.section(name) for name in (*REMOTE_SOURCES, *self.sections)]

    def origin(self, name: str) -> str:
        return self.origins.get(name, "the default")


def defaults() -> Settings:
    boot_data = ("/var/lib/cloud/data/cfn-init-data", "/var/lib/heat-cfntools/cfn-init-data")
    agent_hooks = ("/usr/libexec/heat-config/hooks", "/var/lib/heat-config/hooks")
    return Settings(
        hooks_dir=system_path("/etc/collectagent/hooks.d"),
        templates_dir=system_path("/etc/collectagent/templates"),
        state_dir=system_path("/var/lib/collectagent"),
        render_root=system_path("/"),
        heat_local=HeatLocal(tuple(map(system_path, boot_data))),
        local=Local((system_path("/var/lib/os-collect-config/local-data"),)),
        cfn=Cfn(heat_metadata_hint=system_path("/var/lib/heat-cfntools/cfn-metadata-server")),
        deployments=Deployments(hooks_dir=tuple(map(system_path, agent_hooks))),
        health=Health(system_path("/etc/collectagent/health.d")),
    )
