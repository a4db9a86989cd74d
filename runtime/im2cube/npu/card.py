"""A context of our own on one card, and the memory, streams and events that live in it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from im2cube.errors import DeviceError
from im2cube.npu.pyacl import HUGE_PAGES_FIRST, AclError, PyAcl


class Card:
    """A context of our own on one card."""

    def __init__(self, acl: PyAcl, device_id: int) -> None:
        if device_id >= (count := acl.card_count()):
            raise DeviceError(f"device_id must be below {count}, the card count; got {device_id}")
        self.acl = acl
        self._lock = threading.RLock()
        self._held: dict[Resources, None] = {}  # the later may use the earlier, so they go first
        self._closed = False
        self._context = 0
        with self._keep_callers_context(), ExitStack() as release:
            # ACL counts these pairs, so our reset leaves the card's other users alone.
            acl.call("rt.set_device", device_id)
            release.callback(acl.call, "rt.reset_device", device_id)
            release.callback(acl.await_logs)
            self._context = acl.call("rt.create_context", device_id)
            release.callback(acl.call, "rt.destroy_context", self._context)
            self._release = release.pop_all()

    @contextmanager
    def current(self, resources: "Resources") -> Iterator[None]:
        """Makes our context current, for one thread at a time to work with `resources`."""
        with self._lock:
            if resources not in self._held:
                raise DeviceError("the session is closed")
            with self._keep_callers_context():
                self.acl.call("rt.set_context", self._context)
                yield

    def hold(self) -> "Resources":
        """An empty set of resources, which lasts until `release` or `close`."""
        resources = Resources(self.acl)
        with self._lock:
            if not self._closed:
                self._held[resources] = None
        return resources

    def release(self, resources: "Resources") -> None:
        with self._lock:
            if resources in self._held and not self.acl.forked:
                with self.current(resources):
                    del self._held[resources]
                    resources.free()

    def close(self) -> None:
        """Release everything, even past a call that fails."""
        if self.acl.forked:  # it all belongs to the parent
            return
        with self._lock:
            if self._closed:
                return
            self._closed = True
            with self._release as release:  # in case Ctrl-C comes before the inner close
                for resources in list(self._held):
                    release.callback(self.release, resources)
                with self._keep_callers_context():
                    release.close()

    @contextmanager
    def _keep_callers_context(self) -> Iterator[None]:
        """Restores the thread's current context afterwards, as it may use ACL for its own work."""
        previous = None
        with suppress(AclError):  # the thread has none
            previous = self.acl.call("rt.get_context")
        try:
            yield
        finally:
            if previous and previous != self._context:
                with suppress(AclError):  # it has been destroyed meanwhile
                    self.acl.call("rt.set_context", previous)


class Resources:
    """Memory, streams and events that are freed together. Use them only inside `Card.current`."""

    def __init__(self, acl: PyAcl) -> None:
        self._acl = acl
        self.kernels_done: int | None = None  # an event after the kernels that are still queued
        self._streams: list[int] = []
        self._release = ExitStack()

    def device_memory(self, size: int) -> int:
        return self._acquire("rt.malloc", "rt.free", max(size, 1), HUGE_PAGES_FIRST)

    def pinned_memory(self, size: int) -> int:
        return self._acquire("rt.malloc_host", "rt.free_host", max(size, 1))

    def event(self, flag: int) -> int:
        # Only this kind of event may be recorded again without a reset.
        return self._acquire("rt.create_event_ex_with_flag", "rt.destroy_event", flag)

    def stream(self) -> int:
        self._streams.append(self._acquire("rt.create_stream", "rt.destroy_stream"))
        return self._streams[-1]

    def drain(self, stream: int) -> None:
        """Wait for work whose results, and so whose faults, nobody wants any more."""
        with suppress(AclError):
            self._acl.call("rt.synchronize_stream", stream)

    def free(self) -> None:
        self.kernels_done = None
        with self._release:
            for stream in self._streams:
                self.drain(stream)

    def _acquire(self, create: str, destroy: str, *args: int) -> int:
        handle: int = self._acl.call(create, *args)
        self._release.callback(self._acl.call, destroy, handle)
        return handle
