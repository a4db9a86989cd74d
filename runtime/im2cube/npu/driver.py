"""The driver of a real card, and the arena in which it runs a Program."""

import math
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, pairwise
from pathlib import Path
from statistics import median
from weakref import WeakValueDictionary

import numpy as np

from im2cube.a2.program import Program, ProgramLaunch, Region, SharedArena
from im2cube.a2.target.chips import calibrated_chip
from im2cube.common.arrays import Array
from im2cube.common.options import Options
from im2cube.errors import CardBusyError
from im2cube.execution.device import Profile, StepTime
from im2cube.npu.build import cached_library, cached_user_library, full_library
from im2cube.npu.card import Card, Resources
from im2cube.npu.library import Contents, LaunchList, Library
from im2cube.npu.pyacl import DEVICE_TO_HOST, EVENT_TIME_LINE, HOST_TO_DEVICE, AclError, start_acl
from im2cube.npu.runner import ProgramRunner, StreamSlot
from im2cube.npu.socs import chip_of, slice_of
from im2cube.npu.toolkit import find_toolkit
from im2cube.npu.turns import end_turn, lock_path, take_turn

# A kernel has these seconds, and one more for so many multiply-adds or bytes of its Program. A chip
# is several hundred times as fast, which leaves room for a slice, and for other users of the card.
_LEAST_SECONDS, _MACS_A_SECOND, _BYTES_A_SECOND = 4, 2e10, 1e9
TURN_TIMEOUTS = 3  # the wait for a turn outlasts another process's hang


def _seconds_for(program: Program) -> int:
    """The time after which a kernel of a Program counts as hung."""
    steps = [step.summary for step in program.steps]
    work = sum(step.macs / _MACS_A_SECOND + step.bytes / _BYTES_A_SECOND for step in steps)
    return _LEAST_SECONDS + math.ceil(work)


class NpuDriver:
    """Runs Programs on a card.

    If it is given a library from `build_library`, the programs that this covers need no compiler.
    Nor does any other, if the `full_library` lies beside it.
    """

    name = "npu"

    def __init__(self, options: Options, library: Path | None = None) -> None:
        self._toolkit = find_toolkit()
        if library is None:
            self._toolkit.compiler()  # refuses a missing compiler before the model is planned
        acl = start_acl()
        self._libraries = [] if library is None else [Library(library)]
        self._full = library and full_library(library)
        batch_mode = self._toolkit.has_batch_mode and all(e.batch_mode for e in self._libraries)
        self.lock = None if batch_mode else lock_path(options.device_id)
        self.card = Card(acl, options.device_id)
        # Also runs for a session that is dropped, and at exit after an error or Ctrl-C.
        self._close = weakref.finalize(self, self.card.close)
        try:
            whole = calibrated_chip(options, chip_of(acl))
            self.chip = slice_of(whole, acl, options.device_id)
        except BaseException:
            self.close()
            raise
        self._shared: WeakValueDictionary[SharedArena, _Memory] = WeakValueDictionary()
        self.peaks = self.chip.peaks(options.precision)
        self.identity = {"chip": self.chip.name, "cann": self._toolkit.version}
        self.has_users_kernels = False
        self.why_plain: str | None = None  # why no mixed kernel can run, however sound the chip is
        if self.chip != whole:
            share = f"{self.chip.cube_cores} of an {whole.name}'s {whole.cube_cores} Cube cores"
            self.why_plain = f"card {options.device_id} is a virtual slice, with {share}"
            self.identity["slice"] = share
        elif self._libraries and self._libraries[0].contents == Contents.plain():
            self.why_plain = "bisheng refused the mixed kernels when the folder was compiled"

    def load(self, program: Program) -> "NpuArena":
        self.has_users_kernels |= bool(program.user_kernels)
        library = self._library_for(Contents.of([program]))
        for kernel in program.user_kernels:
            library.add(kernel, cached_user_library(self._toolkit, kernel))
        if (shared := program.shared) is None:
            memory = _Memory(self.card, program.arena_bytes)
        else:
            memory = self._shared.get(shared) or _Memory(self.card, shared.size)
            self._shared[shared] = memory
        return NpuArena(self, library, program, memory)

    def close(self) -> None:
        self._close()

    def _library_for(self, needs: Contents) -> Library:
        for library in self._libraries:
            if library.contents.covers(needs):
                return library
        if (full := self._full) and full.exists():
            self._libraries.append(Library(full))
            self._full = None
            return self._library_for(needs)  # bisheng may have refused it the mixed kernels
        self._libraries.append(library := Library(cached_library(self._toolkit, needs)))
        return library


class _Memory:
    """An arena's allocation on a card, which is freed once no loaded Program refers to it."""

    def __init__(self, card: Card, size: int) -> None:
        self.size = size
        self.filled = 0  # the bytes of constants that it has been sent
        self.last: Resources | None = None  # of the Program that used it last
        resources = card.hold()
        self.close = weakref.finalize(self, card.release, resources)
        try:
            with card.current(resources):
                self.address = resources.device_memory(size)
        except BaseException:
            self.close()
            raise


def _unload(card: Card, resources: Resources, memory: _Memory, is_own: bool) -> None:
    """Frees a loaded Program's streams, and only then memory that is the Program's alone."""
    try:
        card.release(resources)
    finally:
        if is_own:
            memory.close()


class NpuArena:
    """A Program loaded on a card.

    Between calls no work is in flight, except on the slots of an unfinished `run_many`.
    """

    def __init__(
        self, driver: NpuDriver, library: Library, program: Program, memory: _Memory
    ) -> None:
        self._driver = driver  # which would close the card if nothing referred to it
        self._card, self._acl = driver.card, driver.card.acl
        self._resources = self._card.hold()
        self._memory, is_own = memory, program.shared is None
        self._close = weakref.finalize(self, _unload, self._card, self._resources, memory, is_own)
        self.holdings: Mapping[int, int] = {id(memory): memory.size}
        self._idle_slots: list[StreamSlot] = []
        self._marks: list[int] = []
        self._seconds = _seconds_for(program)
        is_mixed = any(kernel.kind.startswith("mix") for kernel in program.user_kernels)
        self._lock = driver.lock if is_mixed or Contents.of([program]).mixed else None
        try:
            with self._card.current(self._resources):
                self._acl.allow(self._seconds)
                self._stream = self._resources.stream()
            self._runner = ProgramRunner(
                self._acl, library, program, memory.address, self._resources
            )
            new = np.frombuffer(program.constants, np.uint8)[memory.filled :]
            self.write(Region(memory.filled, new.size), new)
            memory.filled += new.size
        except BaseException:
            self.close()
            raise

    def write(self, region: Region, data: Array) -> None:
        data = np.ascontiguousarray(data)
        self._copy(self._runner.arena + region.offset, data.ctypes.data, data, HOST_TO_DEVICE)

    def read(self, region: Region) -> Array:
        data = np.empty(region.size, np.uint8)
        self._copy(data.ctypes.data, self._runner.arena + region.offset, data, DEVICE_TO_HOST)
        return data

    def launch(self, launches: Sequence[ProgramLaunch]) -> None:
        whole = launches is self._runner.program.launches
        queued = self._runner.inference if whole else LaunchList(launches)
        with self._turn(), self._alone():
            self._runner.queue(queued, self._stream)
            self._runner.wait(queued, self._stream)

    def run_many(self, inputs: Iterable[Sequence[Array]]) -> Iterator[list[Array]]:
        slots = [self._idle_slot(), self._idle_slot()]
        running: list[StreamSlot] = []
        source = iter(inputs)
        try:
            for slot in cycle(slots):
                try:
                    data = next(source, None)
                except Exception:  # a bad input must not cost the result before it
                    yield from map(self._results, running)
                    raise
                if data is None:
                    break
                with self._turn(), self._using(slot.stream):
                    slot.start(data)
                    if self._lock:  # a turn must not last while the caller has control
                        with suppress(AclError):  # a fault shows in the slot's results
                            self._runner.wait_for_slots()
                yield from map(self._results, running)
                running = [slot]
            yield from map(self._results, running)
        finally:
            self._idle_slots += slots  # no ACL call: the collector may run this on any thread

    def profile(self, *, warmup: int, repeats: int, timeline: bool) -> Profile:
        """Times the Program with events, whole and step by step.

        Events cannot see inside a launch, so there is no timeline and no cost of launching.
        """
        program = self._runner.program
        steps = [LaunchList(step.launches) for step in program.steps]
        for _ in range(warmup):
            self.launch(program.launches)
        wholes = [self._time([self._runner.inference])[0] for _ in range(repeats)]
        rounds = [self._time(steps) for _ in range(repeats)]
        begun = [launch.steps[0] for launch in program.launches]
        times = tuple(
            StepTime(tuple(us[index] for us in rounds), launches=begun.count(index))
            for index in range(len(steps))
        )
        copies = {
            name: median(self._time_copy(placed.region, is_input) for _ in range(repeats))
            for is_input, tensors in ((True, program.inputs), (False, program.outputs))
            for name, placed in tensors.items()
        }
        return Profile("measured", tuple(wholes), times, self._driver.peaks, copies_us=copies)

    def close(self) -> None:
        self._close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keeps other mixed kernels off the card, if this Program's could be stuck with them."""
        if self._lock is None:
            yield
            return
        try:
            turn = take_turn(self._lock, TURN_TIMEOUTS * self._seconds)
        except OSError as error:
            self._driver.why_plain = f"mixed kernels get no turn at the card ({error})"
            raise CardBusyError(self._driver.why_plain) from error
        try:
            yield
        finally:
            end_turn(turn)

    @contextmanager
    def _using(self, stream: int) -> Iterator[None]:
        """Makes the context current, once any other Program's kernels have left the arena.

        It drains the stream after an error or Ctrl-C, or what was queued would run on.
        """
        with self._card.current(self._resources):
            last, self._memory.last = self._memory.last, self._resources
            if last and last is not self._resources and last.kernels_done is not None:
                with suppress(AclError):  # a fault is the other Program's, which sees it too
                    self._acl.call("rt.synchronize_event", last.kernels_done)
            try:
                yield
            except BaseException:
                self._resources.drain(stream)
                raise

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Gives sole use of the arena, on its own stream, once every slot is done with it."""
        with self._using(self._stream):
            self._runner.wait_for_slots()
            yield

    def _copy(self, target: int, source: int, data: Array, kind: int) -> None:
        if data.nbytes:
            with self._alone():
                self._acl.call("rt.memcpy", target, data.nbytes, source, data.nbytes, kind)

    def _idle_slot(self) -> StreamSlot:
        with self._card.current(self._resources):
            if not self._idle_slots:
                return StreamSlot(self._runner)
            slot = self._idle_slots.pop()
            self._resources.drain(slot.stream)  # its last user may have stopped early
            return slot

    def _results(self, slot: StreamSlot) -> list[Array]:
        with self._using(slot.stream):
            return slot.results()

    def _time_copy(self, region: Region, to_device: bool) -> float:
        """A copy's microseconds on the host's clock, since a blocking copy is on no stream."""
        start = time.perf_counter()
        data = self.read(region)
        if to_device:
            start = time.perf_counter()
            self.write(region, data)
        return (time.perf_counter() - start) * 1e6

    def _time(self, parts: Sequence[LaunchList]) -> list[float]:
        """Microseconds of each part of one inference, between events on the stream."""
        with self._turn(), self._alone():
            while len(self._marks) <= len(parts):
                self._marks.append(self._resources.event(EVENT_TIME_LINE))
            marks = self._marks[: len(parts) + 1]
            self._acl.call("rt.record_event", marks[0], self._stream)
            for part, end in zip(parts, marks[1:], strict=True):
                self._runner.queue(part, self._stream)
                self._acl.call("rt.record_event", end, self._stream)
            self._runner.wait(self._runner.inference, self._stream)
            return [
                1000 * self._acl.call("rt.event_elapsed_time", start, end) if part.launches else 0.0
                for part, (start, end) in zip(parts, pairwise(marks), strict=True)
            ]
