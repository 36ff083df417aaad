"""From the sources' answers to the names and contents of the cache's files."""

from collectagent.compat.os_tools import cache
from collectagent.compat.os_tools.cache import Entry


def exploded(deployments, source="cfn"):
    packed = cache.pack([Entry(source, {"deployments": deployments})], ["deployments"])
    return cache.listed({source: cache.unpack(packed)})


def test_only_the_metadata_groups_are_exploded():
    groups = {"a": "script", "b": "os-apply-config", "c": "Heat::Ungrouped"}
    listed = [{"name": name, "group": group, "config": {name: 1}} for name, group in groups.items()]
    found = exploded([*listed, {"name": "d", "config": ""}, {"name": "e"}, {"config": {}}, 5])
    assert found[1:] == [("b", {"b": 1}), ("c", {"c": 1}), ("d", "")]
    assert {"b", "c", "deployments"} == cache.compose(found).keys() - {"os-collect-config"}


def test_deployments_that_are_not_a_list_are_passed_over():
    assert exploded({"name": "a", "config": {}}) == [
        ("cfn", {"deployments": {"name": "a", "config": {}}})
    ]


def test_ordinary_names_are_kept_and_the_rest_are_made_safe_and_distinct():
    ordinary = ["web 1", "é.conf", "heat"]
    odd = [
        "../../etc/x",
        "a:b",
        "a_b\0",
        "cfn",
        "ec2",
        "os_config_files",
        "web 1",
        "web 1",
        "é" * 300,
    ]
    keys = [key for key, _ in exploded([{"name": name, "config": {}} for name in ordinary + odd])]
    assert keys[:4] == ["cfn", *ordinary]
    assert len({*keys, "ec2", "os_config_files"}) == len(keys) + 2
    for key in keys:
        assert not set(key) & set("/:\0")
        assert len(f"{key}.json.orig".encode()) <= 255
