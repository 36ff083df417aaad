"""Real Ansible, in the cache."""

import subprocess

from tests.harness import environment_for_installing
from tests.interop.peers import CACHE

REQUIREMENT = "ansible-core==2.19.15"


def ansible_playbook():
    venv = CACHE / REQUIREMENT.replace("==", "-")
    if not (venv / "installed").exists():
        # Without the tests' network guard, and on the system's Python: it needs 3.11.
        env = environment_for_installing()
        for command in (
            ["python3", "-m", "venv", "--clear", venv],
            [venv / "bin/pip", "install", "-q", "--no-compile", REQUIREMENT],
        ):
            done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{command} failed:\n{done.stderr}"
        (venv / "installed").touch()
    return venv / "bin/ansible-playbook"
