from hypothesis import given

from collectagent.metadata.deployments import with_configs
from collectagent.metadata.document import canonical, merge
from tests.metadata.strategies import documents, leaves, seeded


@seeded
@given(documents, documents)
def test_the_later_values_win_and_nothing_is_invented_or_altered(earlier, later):
    before = canonical([earlier, later])
    merged = merge([earlier, later])
    assert leaves(later).items() <= leaves(merged).items()
    assert leaves(merged).items() <= {*leaves(earlier).items(), *leaves(later).items()}
    assert merged.keys() == {*earlier, *later}
    assert canonical(merge([merged, {}, later])) == canonical(merged)
    assert canonical([earlier, later]) == before


def test_maps_merge_at_every_depth_and_anything_else_is_replaced():
    earlier = {"db": {"pool": {"min": 1}, "hosts": ["a", "b"]}, "off": {"a": 1}, "on": 1}
    later = {"db": {"pool": {"max": 9}, "hosts": ["c"]}, "off": None, "on": {"a": 1}}
    assert merge([earlier, later]) == {
        "db": {"pool": {"min": 1, "max": 9}, "hosts": ["c"]},
        "off": None,
        "on": {"a": 1},
    }


def deployed(*configs):
    entries = [{"id": n, "group": g, "config": c} for n, (g, c) in enumerate(configs)]
    merged = with_configs({"own": 1, "deployments": entries})
    return {key: value for key, value in merged.items() if key != "deployments"}


def test_only_the_configs_of_metadata_groups_are_merged():
    groups = ("script", "os-apply-config", "Heat::Ungrouped", None)
    merged = deployed(*((group, {str(group): 1}) for group in groups))
    assert merged == {"own": 1, "os-apply-config": 1, "Heat::Ungrouped": 1, "None": 1}


def test_a_config_that_is_no_map_wipes_nothing():
    configs = ({"a": 1}, "", None, [], "text")
    assert deployed(*(("os-apply-config", config) for config in configs)) == {"own": 1, "a": 1}
