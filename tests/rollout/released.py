"""The semaphore of release 22e99f4, taken from the history and run in a process of its own."""

import contextlib
import json
import subprocess
import sys

import pytest

from tests import releases
from tests.rollout.contract import EMPTY, write

_PROGRAM = """
import json, os, sys
import collectagent
from collectagent.config.settings import Rollout
from collectagent.rollout import Semaphore

assert collectagent.__file__.startswith(os.getcwd())
for url, group, at_once, verb, *arguments in map(json.loads, sys.stdin):
    semaphore = Semaphore(Rollout((url,), group, at_once, timeout=30))
    print(json.dumps(getattr(semaphore, verb)(*arguments)), flush=True)
    semaphore.close()
"""
NEW = {"since": 1.5, "doing": "new work", "failed": False, "at_once": 1, "phase": "applying"}


@contextlib.contextmanager
def running(directory):
    releases.extracted("22e99f4", directory)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _PROGRAM], cwd=directory, **pipes) as process:
        yield process


class MixedGroup:
    """A group is upgraded one server at a time."""

    @pytest.fixture(scope="class")
    @classmethod
    def release(cls, tmp_path_factory):
        with running(tmp_path_factory.mktemp("release")) as process:
            yield process

    @pytest.fixture
    def old(self, release, etcd, group):
        def call(*words, url=etcd.url, at_once=1):
            print(json.dumps([url, group, at_once, *words]), file=release.stdin, flush=True)
            return json.loads(release.stdout.readline())

        return call

    def test_a_slot_of_the_release_counts_and_is_kept_as_it_is(self, old, etcd, join):
        before = old("take", "old", "old work")
        lock = join(etcd.url)
        record = lock.read().record
        assert record["holders"]["old"]["doing"] == "old work"
        write(lock, {**record, "memory": {"passed": 1}})
        assert old("take", "old", "old work") == before
        assert old("free", "old")
        assert lock.read().record == {"holders": {}, "memory": {"passed": 1}}

    def test_a_new_slot_counts_for_the_release(self, old, etcd, join):
        write(join(etcd.url), {"holders": {"new": NEW}, "memory": {"passed": 1}})
        assert old("take", "old", "", at_once=3) == [False, [["new", 1.5, "new work", False, 1]]]
        write(join(etcd.url), {"holders": {}, "memory": {"passed": 2}})
        assert old("take", "old", "")[0]

    def test_the_release_wins_a_race_for_the_last_slot(self, old, etcd, join):
        lock = join(etcd.url)
        seen = lock.read()
        assert old("take", "old", "")[0]
        assert lock.swap(seen, {**EMPTY, "holders": {"new": NEW}}) is None

    def test_the_release_loses_a_race_for_the_last_slot(self, old, etcd, relay, join):
        def overtake(deliver):
            write(join(etcd.url), {**EMPTY, "holders": {"new": NEW}})
            return deliver()

        relay.on_write = overtake
        assert not old("take", "old", "", url=relay.url)[0]
        assert list(join(etcd.url).read().record["holders"]) == ["new"]
