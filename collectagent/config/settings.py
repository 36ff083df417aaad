"""Every setting, declared once.

A field's type says how it is read, and whether metadata may supply it. Its `#:` comment is its line
in docs/settings.md, which `python -m tests.config.reference` writes. A field without one shares the
line of an earlier field of the same name.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Optional, TypeVar

from collectagent.config import values
from collectagent.metadata.document import BLOCK as BLOCK
from collectagent.metadata.paths import Keys, Pattern
from collectagent.system import host

REMOTE_SOURCES = ("cfn", "heat", "request", "zaqar")
SOURCES = ("heat_local", "ec2", "nova", *REMOTE_SOURCES, "local")
METADATA_SERVICE = "http://169.254.169.254"


class Credential(NamedTuple):
    """An access key and its secret, or a Keystone user and its password."""

    name: str
    secret: str


T = TypeVar("T")
# Metadata may supply it. That is never so for what runs, nor for a file that would be sent away.
Shared = Annotated[T, BLOCK]
Text = Annotated[str, values.text]
Names = Annotated[tuple[str, ...], values.several(values.text)]
Switch = Annotated[bool, values.boolean]
Duration = Annotated[float, values.duration]
Interval = Annotated[float, values.interval]
Url = Annotated[str, values.url]
Directory = Annotated[Path, values.file_path]
File = Annotated[Optional[Path], values.file_path]
Files = Annotated[tuple[Path, ...], values.file_paths]
Patterns = Annotated[tuple[Pattern, ...], values.several(values.metadata_path)]
Collectors = Annotated[tuple[str, ...], values.several(values.one_of(*SOURCES))]
# Each of these is written as two settings. It holds the pair of every place, newest first.
AccessKeys = Annotated[tuple[Credential, ...], ("access_key_id", "secret_access_key")]
Logins = Annotated[tuple[Credential, ...], ("user_id", "password")]


class HeatLocal(NamedTuple):
    #: The boot data: JSON files, merged in this order.
    path: Files = (
        Path("/var/lib/cloud/data/cfn-init-data"),
        Path("/var/lib/heat-cfntools/cfn-init-data"),
    )
    merge: Switch = False  #: Merge it even beside a remote source. Removed keys then come back.


class Local(NamedTuple):
    #: JSON files, or directories of them, merged by name. Hidden files and leftovers are skipped.
    path: Files = (Path("/var/lib/os-collect-config/local-data"),)


class Cfn(NamedTuple):
    metadata_url: Shared[Url] = ""  #: Heat's CloudFormation API, which ends in `/v1/`.
    #: A file that holds that URL, for when it is not set.
    heat_metadata_hint: File = Path("/var/lib/heat-cfntools/cfn-metadata-server")
    stack_name: Shared[Text] = ""  #: The stack's name or ARN.
    #: `RESOURCE.Metadata`, with or without keys after it. Several are merged in order.
    path: Shared[Annotated[tuple[Keys, ...], values.several(values.resource_path)]] = ()
    credentials: Shared[AccessKeys] = ()  #: The key that signs polls.
    credential_file: File = None  #: `AWSAccessKeyId=` and `AWSSecretKey=`, read at every request.
    region: Shared[Text] = ""  #: An AWS region. It selects Signature Version 4, and implies a URL.
    role: Shared[Text] = ""  #: The AWS instance role whose keys to use.
    instance_identity: Switch = False  #: Use the identity document, not `AWS_*` or the role.
    #: Whose `cfn-*` commands to follow where they clash: `aws` or `heat`.
    dialect: Annotated[str, values.one_of("aws", "heat")] = "aws"
    ca_certificate: Shared[File] = None  #: As the general `ca_certificate`.
    timeout: Shared[Interval] = 10  #: The deadline for one request, to its reply's last byte.


class Heat(NamedTuple):
    auth_url: Shared[Url] = ""  #: Keystone's URL: bare, or ending in `/v3` or `/v2.0`.
    credentials: Shared[Logins] = ()  #: The Keystone user.
    project_id: Shared[Text] = ""  #: The project to which its token is scoped.
    region_name: Shared[Text] = ""  #: The region whose public endpoint to use, if not any.
    stack_id: Shared[Text] = ""  #: `NAME/ID`, or either half.
    resource_name: Shared[Text] = ""  #: The resource whose metadata to read.
    ca_certificate: Shared[File] = None
    timeout: Shared[Interval] = 10


class Zaqar(NamedTuple):
    auth_url: Shared[Url] = ""
    credentials: Shared[Logins] = ()
    project_id: Shared[Text] = ""
    region_name: Shared[Text] = ""
    queue_id: Shared[Text] = ""  #: The server's queue.
    ca_certificate: Shared[File] = None
    timeout: Shared[Interval] = 10


class Request(NamedTuple):
    metadata_url: Shared[Url] = ""  #: A Swift TempURL, or any URL that serves a JSON object.
    ca_certificate: Shared[File] = None
    timeout: Shared[Interval] = 10


class InstanceData(NamedTuple):
    metadata_url: Url = ""  #: Its address in the metadata service.
    config_drive: File = None  #: The config drive's mount point. Else it is found by its label.
    timeout: Interval = 10  #: The deadline for one request.


class Completion(NamedTuple):
    path: Patterns = (("completion-handle",),)  #: Where the metadata holds a handle, or a list.
    resource: Text = ""  #: A logical id to signal with [SignalResource](aws.md).
    fail_after: Duration = 120  #: How long the service retries a failing hook before FAILURE.
    timeout: Interval = 30  #: The deadline for one attempt to send a signal.


class Deployments(NamedTuple):
    enabled: Switch = True  #: Whether to run software deployments.
    timeout: Interval = 4 * 3600  #: How long one may run.
    #: For one that a crash or a reboot cut short: `fail`, `rerun`, or `wait` for its own signal.
    interrupted: Annotated[str, values.one_of("fail", "rerun", "wait")] = "fail"
    #: For a running one whose id leaves the metadata: `finish` or `stop`.
    withdrawn: Annotated[str, values.one_of("finish", "stop")] = "finish"
    #: Where heat-agents' hooks are looked for.
    hooks_dir: Files = (Path("/usr/libexec/heat-config/hooks"), Path("/var/lib/heat-config/hooks"))


class Health(NamedTuple):
    dir: Directory = Path("/etc/collectagent/health.d")  #: The health checks.
    within: Interval = 60  #: How soon after a change all of them must pass.
    steady_for: Duration = 0  #: How long they must then go on passing.
    watch_for: Duration = 60  #: How long they go on after a change has passed.


class Rollout(NamedTuple):
    group: Shared[Text] = ""  #: The name that the servers which take turns share.
    #: The most of them that may be changing or broken.
    at_once: Shared[Annotated[int, values.count]] = 1
    fail_after: Shared[Interval] = 600  #: How long a holder may be silent, before FAILURE.
    #: The URLs of etcd's members.
    etcd: Shared[Annotated[tuple[str, ...], values.several(values.url)]] = ()
    user: Shared[Text] = ""  #: etcd's own user.
    password: Shared[Text] = ""  #: Its password.
    client_certificate: File = None  #: This server's certificate for etcd, in PEM form.
    client_key: File = None  #: Its key.
    s3: Shared[Url] = ""  #: In place of etcd, a bucket's URL, with or without a prefix.
    access_key_id: Shared[Text] = ""  #: The key for S3, if not CloudFormation's.
    secret_access_key: Shared[Text] = ""  #: Its secret.
    region: Shared[Text] = ""  #: The bucket's region.
    ca_certificate: Shared[File] = None  #: The authority that signed the store's certificates.
    timeout: Shared[Interval] = 5  #: The deadline for one request.


class CfnInit(NamedTuple):
    enabled: Switch = False  #: Apply `AWS::CloudFormation::Init`, whose commands run as root.
    config_sets: Names = ("default",)  #: The config sets to apply, in order.
    update_config_sets: Names = ()  #: Those for later changes, if not the same.


class Settings(NamedTuple):
    #: The sources. A later one wins, and a remote one with nothing to read is left out.
    collectors: Shared[Collectors] = ("heat_local", "cfn", "heat", "request", "local", "zaqar")
    polling_interval: Shared[Interval] = 30  #: The pause between polls when nothing is happening.
    min_polling_interval: Shared[Interval] = 0.4  #: The pause just after a change or a signal.
    splay: Shared[Duration] = 0  #: The longest random wait before the service's first poll.
    hooks_dir: Directory = Path("/etc/collectagent/hooks.d")  #: The [hooks](hooks.md).
    hook_timeout: Interval = 1800  #: How long a hook may run, unless its header says.
    stop_grace: Duration = 20  #: How long a hook may go on after the agent is told to stop.
    templates_dir: File = Path("/etc/collectagent/templates")  #: The [templates](templates.md).
    render_root: Directory = Path("/")  #: The directory below which they are rendered.
    #: For a template's variable that the metadata lacks: `fail` or `warn`.
    missing_keys: Annotated[str, values.one_of("warn", "fail")] = "fail"
    #: For a rendered file that somebody else has changed: `report` or `repair`.
    drift: Annotated[str, values.one_of("report", "repair")] = "report"
    #: `retry` or `rollback`. Unless it is set: `rollback` if a health check is installed.
    on_failure: Annotated[str, values.one_of("retry", "rollback")] = ""
    #: What `collectagent reboot` runs: a list of words, or a line that is split as a shell would.
    reboot_command: Annotated[tuple[str, ...], values.command] = ("systemctl", "reboot")
    cloud_init_timeout: Duration = 900  #: How long a first boot's steps wait for cloud-init.
    ignore: Patterns = ()  #: Paths whose changes run no hook, unless it watches them by name.
    secrets: Patterns = ()  #: More paths to [mask](#secrets).
    state_dir: Directory = Path("/var/lib/collectagent")  #: Versions, unsent signals and history.
    metrics_file: File = None  #: Where to keep the [metrics](operating.md#monitoring).
    #: The id in signals. Else cloud-init's, the firmware's UUID, the machine id or the host name.
    instance_id: Text = ""
    ca_certificate: File = None  #: A PEM file, or a directory prepared by `openssl rehash`.
    #: `http://user:password@host:port` or `https://…`, if not the environment's. Not SOCKS.
    http_proxy: Annotated[str, values.proxy] = ""
    https_proxy: Annotated[str, values.proxy] = ""  #: The proxy for https URLs.
    no_proxy: Names = ()  #: More domains, addresses or networks to reach directly, or `*`.
    health: Health = Health()
    completion: Completion = Completion()
    deployments: Deployments = Deployments()
    cfn_init: CfnInit = CfnInit()
    rollout: Rollout = Rollout()
    cfn: Cfn = Cfn()
    heat: Heat = Heat()
    zaqar: Zaqar = Zaqar()
    request: Request = Request()
    heat_local: HeatLocal = HeatLocal()
    local: Local = Local()
    ec2: InstanceData = InstanceData(f"{METADATA_SERVICE}/latest/meta-data")
    nova: InstanceData = InstanceData(f"{METADATA_SERVICE}/openstack/latest/meta_data.json")
    origins: Mapping[str, str] = {}  # Where each setting that is not a default came from.
    mistakes: tuple[str, ...] = ()  # What was passed over in the metadata's blocks, and why.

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
        parts = (self, *map(self.section, REMOTE_SOURCES))
        return tuple(filter(None, (getattr(part, "ca_certificate", None) for part in parts)))

    @property
    def credentials(self) -> tuple[Credential, ...]:
        parts = map(self.section, REMOTE_SOURCES)
        return tuple(pair for part in parts for pair in getattr(part, "credentials", ()))

    def section(self, name: str) -> Any:
        return getattr(self, name)

    def value(self, dotted_name: str) -> Any:
        section, _, key = dotted_name.partition(".")
        return getattr(self.section(section), key) if key else self.section(section)

    def origin(self, name: str) -> str:
        return self.origins.get(name, "the default")


def defaults() -> Settings:
    """The declared defaults, with their paths below COLLECTAGENT_ROOT."""
    rooted: Settings = _rooted(Settings())
    return rooted


def _rooted(value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_rooted, value))
    return host.system_path(str(value)) if isinstance(value, Path) else value
