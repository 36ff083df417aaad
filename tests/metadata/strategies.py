"""Few keys and few values, so that two random documents often share paths."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=list(HealthCheck),
)

keys = st.sampled_from(["a", "b", "é.x"])
scalars = st.sampled_from([None, True, False, 0, 1, 1.0, 0.0, -0.0, "", "1", "é", "\ud800"])


def _values(depth):
    if not depth:
        return scalars
    inner = _values(depth - 1)
    return st.one_of(scalars, st.lists(inner, max_size=2), st.dictionaries(keys, inner))


documents = st.dictionaries(keys, _values(2))
patterns = st.lists(st.sampled_from(["a", "b", "0", None]), min_size=1, max_size=3).map(tuple)


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


def leaves(value, at=()):
    """Each scalar by its place, spelt so that 1, 1.0 and True differ."""
    if not isinstance(value, (dict, list)):
        return {at: repr(value)}
    inside = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in inside for k, v in leaves(item, (*at, str(key))).items()}
