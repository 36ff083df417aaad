"""The tutorial, typed into a shell. The tests' cloud and build stand in for its first lines."""

import re
import subprocess

from tests.interop import artefacts
from tests.interop.cloud import devcloud

PAGE = (artefacts.PROJECT / "docs/tutorial.md").read_text()
EXAMPLE = "etc/examples/heat-web.yaml"
SERVICE_UNAVAILABLE = 99001


def test_heat_validates_the_template_with_its_real_resource_types(cloud):
    body = {"template": (artefacts.PROJECT / EXAMPLE).read_text()}
    known = cloud.call("POST", "", body, f"validate?ignore_errors={SERVICE_UNAVAILABLE}")
    assert set(re.findall(r"-P (\w+)=", PAGE)) <= set(known["Parameters"])


def test_the_tutorial_goes_as_it_is_written(cloud, tmp_path, tmp_path_factory):
    (tmp_path / "dist").symlink_to(artefacts.built(tmp_path_factory, "pyz").path("pyz").parent)
    (tmp_path / "devcloud").symlink_to(artefacts.PROJECT / "devcloud")
    (tmp_path / EXAMPLE).parent.mkdir(parents=True)
    template = (artefacts.PROJECT / EXAMPLE).read_text()
    (tmp_path / EXAMPLE).write_text(re.sub("(polling_interval|within): 10s", r"\1: 3s", template))

    def shell(command):
        words = ["bash", "-c", f"exec 2>&1; {command}"]
        return subprocess.run(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=False)

    _, create, finish = re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)
    examples = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", PAGE, re.M)
    assert len(examples) == PAGE.count("\n$ ")
    try:
        assert (created := shell(create)).returncode == 0, created.stdout
        for command, shown in examples:
            printed = shell(command).stdout
            for line in shown.splitlines():
                pattern = ".*".join(map(re.escape, line.split("…")))
                assert re.search(f"^{pattern}$", printed, re.M), f"{command}:\n{printed}"
        assert (deleted := shell(finish.splitlines()[0])).returncode == 0, deleted.stdout
    finally:
        devcloud("stack", "delete", "web", check=False)
