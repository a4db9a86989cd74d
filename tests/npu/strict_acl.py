"""A stand-in for CANN's `acl` module, with the simulator as its card.

Signatures and preconditions follow the vendor's API reference. A breach is an AssertionError, which
the driver cannot swallow. Streams do nothing until they are waited for.
"""

import ctypes
import itertools
import os
import threading
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial, wraps
from types import SimpleNamespace

import numpy as np

from im2cube.a2.program import Program, ProgramLaunch, ProgramStep, Region
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.chips import CHIPS
from im2cube.common.options import Options
from im2cube.npu.socs import nearest_soc
from im2cube.sim import SimDriver
from tests.npu.chips import Quirks

LAUNCH_MS = 0.25  # what events measure for any kernel
INJECTED, NO_CONTEXT, CORE_EXCEPTION = 507899, 107002, 507015
CORE_TIMEOUT, DEFAULT_TIMEOUT = 507014, 1091
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
SYNC, TIME_LINE = 0x1, 0x8
_SPAN = 1 << 36  # between two handles, which the host cannot dereference
_ANY_STEP = ProgramStep(SimpleNamespace(nodes=(), operator="the stand-in card"), (), {}, {})
_pointer = ctypes.c_void_p
_OnLaunch = ctypes.CFUNCTYPE(
    ctypes.c_int,
    ctypes.c_char_p,
    _pointer,
    ctypes.c_uint32,
    _pointer,
    _pointer,
    _pointer,
    ctypes.c_size_t,
)


class Refusal(Exception):
    """A return code and its text."""


@dataclass(eq=False)
class Task:
    kind: str
    action: object
    uses: tuple[int, ...] = ()
    after: "Task | None" = None
    stream: "Stream | None" = None
    ended_ms: float | None = None


@dataclass(eq=False)
class Stream:
    tasks: deque = field(default_factory=deque)
    fault: Refusal | None = None


@dataclass
class Held:
    kind: str
    context: int | None
    value: object = None
    size: int = 0


def api(*, returns=False, in_context=True):
    """Log the call, fail it if asked to, and put the return code last."""

    def decorate(method):
        @wraps(method)
        def call(self, *args):
            assert all(type(arg) is int for arg in args), f"pyACL takes plain ints: {args}"
            with self._lock:
                code, result = self._answer(method, args, in_context)
            return (result, code) if returns else code

        call.is_api = True
        return call

    return decorate


class StrictAcl:
    __file__ = __file__

    def __init__(self, soc="Ascend910B2", cards=1, computes=True):
        self.soc, self.cards, self.computes = soc, cards, computes
        self.quirks = Quirks()
        self.timeout = DEFAULT_TIMEOUT
        self.hung_seconds = 0  # which a card would have spent, and this does not
        self.launched = []  # the name of each kernel that has run
        self.calls = []
        self.fail_call = None  # an index into `calls`
        self.failure = Refusal(INJECTED, "EE9999: injected")
        self.faulty_tilings = set()  # launches with one of these raise a core exception
        self.refused_tilings = set()  # launches with one of these are not queued
        self.user_kernels = []  # which the card runs from their sources, by name
        self.held = {}
        self.device_users = Counter()
        self.initialised = False
        self._handles = itertools.count(1 << 60, _SPAN)
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._clock_ms = 0.0
        self._simulator = None
        names = (name for name, value in vars(StrictAcl).items() if hasattr(value, "is_api"))
        self.rt = SimpleNamespace(**{name: getattr(self, name) for name in names})
        self._on_launch = _OnLaunch(self._from_library)
        library = ctypes.CDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/libascendcl.so")
        _pointer.in_dll(library, "on_launch").value = ctypes.cast(self._on_launch, _pointer).value
        self._library = library

    @property
    def log_lines(self):
        """ACL writes to its run log whenever it is asked for the last error."""
        return ctypes.c_int.in_dll(self._library, "last_error_reads").value

    @property
    def leaks(self):
        return [held.kind for held in self.held.values()] + ["device"] * self.device_users.total()

    def get_soc_name(self):
        return self.soc

    def get_recent_err_msg(self):
        message = vars(self._thread).pop("message", None)
        return message.decode() if isinstance(message, bytes) else message  # strict, as pyACL is

    @api(in_context=False)
    def init(self):
        if self.initialised:
            raise Refusal(100002, "already initialised")
        self.initialised = True

    @api(in_context=False)
    def finalize(self):
        self.initialised = False

    @api(returns=True, in_context=False)
    def get_device_count(self):
        return self.cards

    @api(returns=True, in_context=False)
    def get_device_info(self, device, attribute):
        assert 0 <= device < self.cards
        cubes = self.quirks.cube_cores or CHIPS[nearest_soc(self.soc)].cube_cores
        return {102: cubes, 201: 2 * cubes}[attribute]

    @api(in_context=False)
    def set_device(self, device):
        assert 0 <= device < self.cards
        self.device_users[device] += 1
        self._thread.context = None  # the default context, which the driver must not rely on

    @api(in_context=False)
    def reset_device(self, device):
        assert self.device_users[device] > 0
        self.device_users[device] -= 1

    @api(returns=True, in_context=False)
    def create_context(self, device):
        assert self.device_users[device] > 0
        self._thread.context = self._hold("context")
        return self._thread.context

    @api(in_context=False)
    def destroy_context(self, context):
        assert self.held.pop(context).kind == "context"

    @api(returns=True, in_context=False)
    def get_context(self):
        if self._context not in self.held:
            raise Refusal(NO_CONTEXT, "EE1001: no context")
        return self._context

    @api(in_context=False)
    def set_context(self, context):
        assert self.held[context].kind == "context"
        self._thread.context = context

    @api()
    def set_op_execute_time_out(self, seconds):
        assert 0 < seconds < DEFAULT_TIMEOUT
        self.timeout = seconds

    @api(returns=True)
    def malloc(self, size, policy):
        assert size > 0 and policy in (0, 1, 2)
        self._simulator = self._simulator or SimDriver(Options(soc=nearest_soc(self.soc)))
        memory = self._simulator.load(Program(size, b"", (), (_ANY_STEP,), {}, {}))
        return self._hold("memory", memory, size)

    @api()
    def free(self, address):
        self._release(address, "memory").close()

    @api(returns=True)
    def malloc_host(self, size):
        assert size > 0
        memory = np.full(size + 64, 0xFF, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 64
        self.held[address] = Held("pinned", self._context, memory, size)
        return address

    @api()
    def free_host(self, address):
        self._release(address, "pinned")

    @api()
    def memcpy(self, target, room, source, count, kind):
        assert 0 < count <= room
        self._copy(target, source, count, kind)  # at once: it waits for no stream

    @api()
    def memcpy_async(self, target, room, source, count, kind, stream):
        assert 0 < count <= room and target % 64 == source % 64 == 0
        if kind != DEVICE_TO_DEVICE:
            host = source if kind == HOST_TO_DEVICE else target
            assert count <= self._find(host, "pinned").size
        uses = tuple(at if at in self.held else at - at % _SPAN for at in (target, source))
        self._queue(stream, Task("copy", partial(self._copy, target, source, count, kind), uses))

    @api(returns=True)
    def create_stream(self):
        return self._hold("stream", Stream())

    @api()
    def destroy_stream(self, stream):
        assert not self._release(stream, "stream").tasks, "the stream was not synchronised"

    @api()
    def synchronize_stream(self, stream):
        stream = self._find(stream, "stream").value
        if stream.tasks:
            self._finish(stream.tasks[-1])
        fault, stream.fault = stream.fault, None
        if fault:
            raise fault

    @api(returns=True)
    def create_event_ex_with_flag(self, flag):
        return self._hold("event", SimpleNamespace(flag=flag, record=None))

    @api()
    def destroy_event(self, event):
        self._release(event, "event")

    @api()
    def record_event(self, event, stream):
        task = self._queue(stream, Task("record", lambda: None, (event,)))
        self._find(event, "event").value.record = task

    @api()
    def stream_wait_event(self, stream, event):
        found = self._find(event, "event").value
        assert found.flag & SYNC and found.record
        self._queue(stream, Task("wait", lambda: None, (event,), after=found.record))

    @api()
    def synchronize_event(self, event):
        self._finish(self._find(event, "event").value.record)

    @api(returns=True)
    def event_elapsed_time(self, start, end):
        first, last = (self._find(event, "event").value for event in (start, end))
        assert first.flag & last.flag & TIME_LINE and first.record.stream is last.record.stream
        return last.record.ended_ms - first.record.ended_ms

    def _from_library(self, kernel, code, blocks, stream, arena, tiling, size):
        def launch(self):
            memory = self._find(arena, "memory").value
            named = {each.name: each for each in self.user_kernels}
            name = kernel.decode()
            queued = ProgramLaunch(
                named.get(name, name), blocks, ctypes.string_at(tiling, size), (0,)
            )
            if queued.tiling in self.refused_tilings:
                raise self.failure
            self._queue(stream, Task("launch", partial(self._run, memory, queued, code), (arena,)))

        with self._lock:
            try:
                return self._answer(launch, (), in_context=True)[0]
            except BaseException as error:  # nothing can be raised through the library
                self._thread.message = repr(error)
                return INJECTED

    def _answer(self, method, args, in_context):
        name = method.__name__
        self.calls.append(name)
        assert self.initialised or name == "init", f"{name} before init"
        assert self._context in self.held or not in_context, f"{name} outside a context"
        try:
            if len(self.calls) - 1 == self.fail_call:
                if name == "synchronize_stream":  # it reports a fault once the work has ended
                    method(self, *args)
                raise self.failure
            return 0, method(self, *args)
        except Refusal as refusal:
            code, self._thread.message = refusal.args
            self._library.set_last_error(code)  # any call's failure stays until it is read
            return code, 0

    @property
    def _context(self):
        return getattr(self._thread, "context", None)

    def _hold(self, kind, value=None, size=0):
        handle = next(self._handles)
        self.held[handle] = Held(kind, self._context, value, size)
        return handle

    def _find(self, handle, kind):
        held = self.held.get(handle)
        assert held and held.kind == kind, f"{handle:#x} is not a live {kind}"
        assert held.context == self._context, f"this {kind} belongs to another context"
        return held

    def _release(self, handle, kind):
        self._find(handle, kind)
        pending = (task for stream in self.streams() for task in stream.tasks)
        assert not any(handle in task.uses for task in pending), f"this {kind} is still in use"
        return self.held.pop(handle).value

    def streams(self):
        return [held.value for held in self.held.values() if held.kind == "stream"]

    def _queue(self, stream, task):
        task.stream = self._find(stream, "stream").value
        task.stream.tasks.append(task)
        return task

    def _finish(self, goal):
        """The worst order that is allowed: other streams rush their copies, and no more."""
        for other in self.streams():
            while other is not goal.stream and other.tasks and other.tasks[0].kind != "launch":
                if (after := other.tasks[0].after) and after.ended_ms is None:
                    break
                self._step(other)
        while goal.ended_ms is None:
            self._step(goal.stream)

    def _step(self, stream):
        task = stream.tasks.popleft()
        while task.after and task.after.ended_ms is None:
            self._step(task.after.stream)
        try:
            task.action()
        except Refusal as fault:
            stream.fault = fault
        task.ended_ms = self._clock_ms

    def _run(self, memory, launch, code):
        if launch.tiling in self.faulty_tilings:
            raise Refusal(CORE_EXCEPTION, "EZ9999: address out of range")
        self.launched.append(launch.kernel)
        kind = kernels()[launch.kernel].kind if code else launch.kernel.kind
        if cubes := self.quirks.cube_cores:
            assert kind != "mix" and launch.cores <= cubes * (2 if kind == "vector" else 1)
        if self.quirks.hangs and kind == "mix":
            self.hung_seconds += self.timeout
            raise Refusal(CORE_TIMEOUT, "EZ9999: the kernel ran for too long")
        if self.computes:
            memory.kernels = {launch.kernel: code and partial(self._start_core, code)}
            if code:
                self.quirks.apply(memory.trace(launch))
            memory.launch([launch])
        self._clock_ms += LAUNCH_MS

    def _start_core(self, code, *arguments):
        flipped = ctypes.c_uint64(self.quirks.flipped_control)
        self._library.leave_registers(flipped, self.quirks.load3d_repeats)
        ctypes.CFUNCTYPE(None)(code)(*arguments)

    def _copy(self, target, source, count, kind):
        if kind == HOST_TO_DEVICE:
            data = np.frombuffer(ctypes.string_at(source, count), np.uint8)
        else:
            memory, region = self._on_card(source, count)
            data = memory.read(region)
        if kind == DEVICE_TO_HOST:
            assert target < 1 << 60
            ctypes.memmove(target, data.tobytes(), count)
        else:
            memory, region = self._on_card(target, count)
            memory.write(region, data)

    def _on_card(self, address, count):
        held, offset = self.held[address - address % _SPAN], address % _SPAN
        assert held.kind == "memory" and offset + count <= held.size
        return held.value, Region(offset, count)
