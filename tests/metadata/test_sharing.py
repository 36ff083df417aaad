import json

from hypothesis import given

from collectagent.metadata.diff import sharing
from collectagent.metadata.document import canonical
from tests.metadata.strategies import documents, reordered, seeded


def read_back(value):
    return json.loads(canonical(value))


@seeded
@given(documents, documents, documents)
def test_it_is_what_the_canonical_form_reads_back_as_whatever_is_shared(document, one, other):
    document = reordered({**one, **document})
    shared = sharing(document, [read_back(one), read_back(other)])
    assert json.dumps(shared) == json.dumps(read_back(document))


def test_only_what_is_really_the_same_is_shared():
    old = {"a": {"kept": [{"x": 1, "y": 2}], "n": [1]}, "b": [0.0], "c": {"1": 1}}
    new = {"c": {1: 1}, "b": [-0.0], "a": {"n": [True], "kept": [{"y": 2, "x": 1}]}}
    shared = sharing(new, [old])
    assert shared["a"]["kept"] is old["a"]["kept"]
    assert json.dumps(shared) == json.dumps(read_back(new))
