import json

import pytest
from hypothesis import given

from collectagent.errors import DocumentError
from collectagent.metadata.document import MAX_BYTES, MAX_VALUES, canonical, digest, parse
from tests.metadata.strategies import documents, leaves, reordered, seeded


@seeded
@given(documents)
def test_the_canonical_form_keeps_every_value_and_nothing_of_the_layout(document):
    retyped = json.dumps(reordered(document), indent=3, ensure_ascii=False)
    assert canonical(parse(retyped)) == canonical(document)
    assert leaves(parse(canonical(document))) == leaves(document)


def test_the_canonical_form_is_fixed_because_stored_digests_depend_on_it():
    assert canonical({"b": [1, 1.5, None], "a": "é"}) == b'{"a":"\\u00e9","b":[1,1.5,null]}'
    assert digest({}) == "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"


def test_values_that_python_takes_for_equal_have_different_digests():
    values = [True, 1, 1.0, "1", False, 0, None, "", [], {}, [1, 2], [2, 1]]
    assert len({digest({"a": value}) for value in values}) == len(values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1,}', "line 1"),
        (b"[]", "not an object"),
        (b"null", "not an object"),
        (b'{"a": NaN}', "not finite"),
        (b'{"a": 1e999}', "not finite"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
    ],
)
def test_what_is_no_document_is_refused_with_its_cause(text, cause):
    with pytest.raises(DocumentError, match=cause):
        parse(text)


def nested(levels):
    return '{"a":' * levels + "1" + "}" * levels


def test_nesting_is_allowed_up_to_its_limit_and_an_envelope_does_not_count():
    assert parse(nested(100))
    assert parse(nested(103), envelope=3)
    for levels in (101, 100_000):
        with pytest.raises(DocumentError, match="100 levels"):
            parse(nested(levels))


def test_size_is_allowed_up_to_its_limit():
    assert parse(b"{}".ljust(MAX_BYTES)) == {}
    with pytest.raises(DocumentError, match="32 MiB"):
        parse(b"{}".ljust(MAX_BYTES + 1))


def test_values_are_allowed_up_to_their_limit():
    def zeros(count):
        return '{"ends in a backslash \\\\": [' + "0," * (count - 1) + "0]}"

    assert parse(zeros(MAX_VALUES - 1))
    with pytest.raises(DocumentError, match="1,000,000 values"):
        parse(zeros(MAX_VALUES))


def test_punctuation_inside_a_string_counts_as_no_value():
    document = {"script": '",[{\\' * MAX_VALUES}
    assert parse(canonical(document)) == document
