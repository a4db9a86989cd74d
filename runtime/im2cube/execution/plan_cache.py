"""The plans that a session keeps."""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from im2cube.common.locks import NO_FORK
from im2cube.errors import InputError
from im2cube.execution.plan import Plan

Key = TypeVar("Key", bound=Hashable)
# It keeps the last plans: always the fewer, and up to the more while they are small.
MIN_PLANS, MAX_PLANS = 8, 128
MAX_PLAN_BYTES = 1 << 30  # that the plans hold together, beyond what the largest does alone
_SMALL_BYTES = 4096


class PlanCache(Generic[Key]):
    """Plans by key, of which the least recently used go first. Any thread may call.

    Plans are made one at a time, and meanwhile those that exist can be had.
    """

    def __init__(self) -> None:
        self._plans: dict[Key, Plan] = {}
        self._holdings: dict[Key, Mapping[int, int]] = {}
        self._lock = threading.Lock()  # for these tables, and so held only briefly
        self._planning = threading.Lock()
        self._closed = False

    def __contains__(self, key: Key) -> bool:
        with NO_FORK, self._lock:
            return key in self._plans

    def get(self, key: Key, make: Callable[[], Plan], is_useful: Callable[[Key], bool]) -> Plan:
        """The plan for a key. If one has to be made, those that are no longer useful go."""
        with NO_FORK:
            if plan := self._find(key):
                return plan
            with self._planning:
                if plan := self._find(key):  # another thread was making it
                    return plan
                plan = make()
                with self._lock:
                    plans = {k: v for k, v in self._plans.items() if is_useful(k)} | {key: plan}
                for each in list(plans)[-2:]:  # the one before may have grown as it ran
                    self._holdings[each] = _lumped(plans[each])
                kept = {*self._affordable(list(plans))}
                # The others are not closed, since a thread may be running one: the last user frees
                # each, and `plans` sees to it that this is outside the lock.
                with self._lock:
                    plans = self._plans | {key: plan}
                    self._plans = {k: v for k, v in plans.items() if k in kept}
                self._holdings = {each: self._holdings[each] for each in kept}
                return plan

    def make_aside(self, make: Callable[[], Plan]) -> None:
        """Makes a plan in its turn, and closes it."""
        with NO_FORK, self._planning:
            self.check_open()
            make().close()

    def check_open(self) -> None:
        if self._closed:
            raise InputError("this session is closed")

    def close(self) -> None:
        with NO_FORK, self._planning, self._lock:
            self._closed = True
            while self._plans:
                self._plans.popitem()[1].close()

    def _find(self, key: Key) -> Plan | None:
        with self._lock:
            self.check_open()
            if plan := self._plans.pop(key, None):
                self._plans[key] = plan  # at the end, so that the first is the least recently used
            return plan

    def _affordable(self, keys: list[Key]) -> list[Key]:
        """The last of the keys, as many as fit. Memory that their plans share counts once."""
        keys = keys[-MAX_PLANS:]
        while len(keys) > MIN_PLANS:
            held: dict[int, int] = {}
            for key in keys:
                held |= self._holdings[key]
            largest = max(sum(self._holdings[key].values()) for key in keys)
            if sum(held.values()) - largest <= MAX_PLAN_BYTES:
                break
            del keys[0]
        return keys


def _lumped(plan: Plan) -> Mapping[int, int]:
    """A plan's holdings. The many small ones count as its own, which keeps sums quick."""
    holdings = plan.holdings
    large = {owner: size for owner, size in holdings.items() if size > _SMALL_BYTES}
    small = sum(holdings.values()) - sum(large.values())
    return large | {id(plan): large.get(id(plan), 0) + small}
