"""Holding a lock across an iterator, and keeping `fork` away from work in progress."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Lock(Protocol):
    def acquire(self) -> object: ...

    def release(self) -> None: ...


def locked_stream(
    lock: Lock, process: Callable[[Iterable[T]], Iterator[U]], items: Iterable[T]
) -> Iterator[U]:
    """Run `process(items)` under the lock, but release it to pull an item or to yield a result.

    The caller's code runs at both of those times, and may wait for a thread that needs the lock.
    """

    source = iter(items)

    def pull() -> Iterator[T]:
        while True:
            lock.release()
            try:
                pulled = list(islice(source, 1))
            finally:
                lock.acquire()
            if not pulled:
                return
            yield pulled.pop()

    results = process(pull())
    while True:
        lock.acquire()
        try:
            ready = list(islice(results, 1))
        finally:
            lock.release()
        if not ready:
            return
        yield ready.pop()


class _ForkGuard:
    """A lock that any number of threads may hold, and that `fork` waits for others to release.

    A child has only the thread that forked. It would wait for ever on any lock that another held:
    ours, or Python's own around an import or a cached property.
    """

    def __init__(self) -> None:
        self.reset()
        self._depths: dict[int, int] = {}  # by thread

    def acquire(self) -> None:
        thread = threading.get_ident()
        with self._mutex:
            while self._forking and thread not in self._depths and thread not in self._forking:
                self._changed.wait()
            self._depths[thread] = self._depths.get(thread, 0) + 1

    def release(self) -> None:
        thread = threading.get_ident()
        with self._mutex:
            self._depths[thread] -= 1
            if not self._depths[thread]:
                del self._depths[thread]
                if self._forking:
                    self._changed.notify_all()

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def before_fork(self) -> None:
        with self._changed:
            self._forking.add(threading.get_ident())
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._depths.keys() <= self._forking)

    def in_parent(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()

    def reset(self) -> None:
        self._mutex = threading.RLock()  # every run takes it, and the condition's wrapper is slow
        self._changed = threading.Condition(self._mutex)
        self._forking: set[int] = set()


NO_FORK = _ForkGuard()
os.register_at_fork(
    before=NO_FORK.before_fork, after_in_parent=NO_FORK.in_parent, after_in_child=NO_FORK.reset
)
