"""cfn-hup's files, with actions that record what they were given."""

from collectagent.compat.cfn import hup

EVERY_TRIGGER = "post.add, post.update, post.remove"
RECORD = 'echo "%(name)s ${CFN_OLD_METADATA-unset} ${CFN_NEW_METADATA-unset}" >> %(record)s'


class Hup:
    def __init__(self, server):
        self.server = server
        self.record = server.path("/record")
        self.record.touch()
        self.configure()

    def configure(self, *lines):
        usual = ["[main]", f"stack={self.server.aws.arn}", f"url={self.server.aws.url}"]
        self.server.write("/etc/cfn/cfn-hup.conf", "\n".join([*usual, *lines]))

    def hook(self, name="hook", triggers=EVERY_TRIGGER, path="Config.Metadata.a", **keys):
        keys = {"triggers": triggers, "path": f"Resources.{path}", "action": RECORD, **keys}
        keys |= {"name": name, "record": self.record}
        lines = [f"[{name}]", *(f"{key}={value}" for key, value in keys.items())]
        self.server.write(f"/etc/cfn/hooks.d/{name}.conf", "\n".join(lines))

    def run(self, *flags, **metadata):
        """One pass, and the lines that its actions recorded."""
        self.server.sandbox.metadata = metadata
        assert hup.main(["--no-daemon", *flags]) == 0
        lines = self.recorded
        self.record.write_text("")
        return lines

    @property
    def recorded(self):
        return self.record.read_text().splitlines()

    @property
    def log(self):
        return self.server.path("/var/log/cfn-hup.log").read_text()
