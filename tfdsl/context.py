"""What the rules remember between calls, for each thread."""

import threading
from typing import Any


class _State(threading.local):
    def __init__(self) -> None:
        # What the rule now running has deferred. The node that it builds takes them.
        self.conditions: list[Any] = []
        # Whether the plugin is the caller.
        self.static = False
        # What builds each op in place of the usual way, if anything. See `core.build.Door`.
        self.door: Any = None
        # The switches of `td.debug` that are on.
        self.debugging: frozenset[str] = frozenset()


state = _State()
