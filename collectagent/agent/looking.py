"""A look at the sources for a command that changes nothing."""

from __future__ import annotations

from collectagent.agent.collect import Collector
from collectagent.agent.setup import Setup
from collectagent.apply.view import View
from collectagent.cloud.client import Cloud
from collectagent.errors import Unavailable
from collectagent.state.records import State
from collectagent.state.store import Store


def own_state(setup: Setup) -> tuple[Store, State]:
    """Nothing of another server's, whose snapshot this one may have booted from."""
    store = Store(setup.local.state_dir, writable=False)
    state = store.load()
    is_ours = state.instance == setup.local.instance
    return store, state if is_ours else State()


def current_view(setup: Setup, cloud: Cloud) -> View:
    """Polls once. A source that does not answer is logged, and its stored answer is used."""
    store, state = own_state(setup)
    if view := Collector(setup, store, cloud).collect(state).view:
        return view
    raise Unavailable("there is no metadata yet: `collectagent check` says why")
