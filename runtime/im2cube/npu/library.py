"""Calls into the kernel library. One call queues a whole list of launches."""

import ctypes
import json
from collections.abc import Sequence
from pathlib import Path

from im2cube.a2.program import Launch
from im2cube.a2.target.abi import kernels
from im2cube.common.files import source_digest
from im2cube.errors import DeviceError
from im2cube.npu.contents import Contents


class _Entry(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_uint32),
        ("blocks", ctypes.c_uint32),
        ("tiling", ctypes.c_char_p),
    )


class LaunchList:
    """Launches, encoded once for the library."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        numbers = {name: number for number, name in enumerate(kernels())}
        self.launches = launches
        entries = [_Entry(numbers[each.kernel], each.cores, each.tiling) for each in launches]
        self.entries = (_Entry * len(entries))(*entries)


class Library:
    def __init__(self, path: Path) -> None:
        try:
            native = ctypes.CDLL(str(path.absolute()))
            self._queue, describe = native.im2cube_queue, native.im2cube_about
        except (OSError, AttributeError) as error:
            raise DeviceError(
                f"the kernel library does not load ({error}); check that CANN's set_env.sh was"
                " sourced, or delete the library to have it built again"
            ) from error
        describe.restype = ctypes.c_char_p
        about = json.loads(describe())
        if about["sources"] != source_digest():
            raise DeviceError(f"{path} was built from other kernels than this im2cube has")
        self.contents = Contents(tuple(about["kernels"]), about["variants"])
        self.batch_mode: bool = about["batch_mode"]
        pointer = ctypes.c_void_p
        self._queue.argtypes = (pointer, ctypes.c_uint32, pointer, pointer)
        self._queue.restype = ctypes.c_int32

    def queue(self, launches: LaunchList, arena: int, stream: int) -> int:
        """ACL's code, which is 0 if it took every launch."""
        code: int = self._queue(launches.entries, len(launches.entries), arena, stream)
        return code
