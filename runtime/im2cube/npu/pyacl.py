"""pyACL, initialised once a process, with return codes turned into errors."""

import os
import threading
import time
import weakref
from functools import cache
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any

from im2cube.errors import DeviceError
from im2cube.npu.toolkit import SET_UP, find_toolkit

# pyACL exports no constants. These are from acl_rt.h, acl_base.h and rt_error_codes.h.
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
HUGE_PAGES_FIRST = 0
EVENT_SYNC, EVENT_TIME_LINE = 0x1, 0x8
CUBE_CORES, VECTOR_CORES = 102, 201
REPEATED_INIT = 100002
CORE_EXCEPTIONS = (507015, 507016, 507035, 507036, 507049, 507050)
_TIMEOUTS = (507014, 507034, 507048)
LOG_SECONDS = 2.0  # what CANN allows, by default, for the card's log to reach the host
_MEANINGS = {
    100000: "bad parameter",
    100001: "ACL is not initialised",
    107000: "bad parameter",
    107001: "bad device id",
    107002: "no current context",
    207001: "out of memory",
    207004: "no device",
    507014: "AI Core timeout",
    507015: "AI Core exception",
    507016: "AI Core trap",
    507034: "Vector core timeout",
    507035: "Vector core exception",
    507036: "Vector core trap",
    507048: "mixed kernel timeout",
    507049: "mixed kernel exception",
    507050: "mixed kernel trap",
}

_starting = threading.Lock()


class AclError(DeviceError):
    """An ACL call returned a code other than 0."""

    code = 0


class PyAcl:
    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self._process = os.getpid()
        self._timeout = 0
        self._logs_arrive = 0.0  # the time by which the log of the last kernel fault has
        code = module.init()
        self._is_ours = code == 0
        if self._is_ours:
            # Finalizers run newest first, so at exit every driver has closed before this one.
            weakref.finalize(self, _finalize, module, self._process)
        elif code == REPEATED_INIT:  # whoever initialised ACL finalises it
            self._take_text()
        else:
            raise self.error("acl.init", code)

    @property
    def forked(self) -> bool:
        return os.getpid() != self._process

    def call(self, name: str, *args: int) -> Any:
        """The result of `acl.<name>(*args)`, without the return code that follows it."""
        if self.forked:
            raise DeviceError("pyACL does not work in a forked process: start workers with spawn")
        returned = attrgetter(name)(self._module)(*args)
        result, code = returned if isinstance(returned, tuple) else (None, returned)
        if code != 0:
            raise self.error(f"acl.{name}", code)
        return result

    def error(self, action: str, code: int) -> AclError:
        """The error for a return code, with the vendor's text.

        Only the thread that made the call can read that text.
        """
        if code in (*CORE_EXCEPTIONS, *_TIMEOUTS):
            self._logs_arrive = time.monotonic() + LOG_SECONDS
        meaning = f" ({_MEANINGS[code]})" if code in _MEANINGS else ""
        text = self._take_text().strip()
        error = AclError(f"{action} failed with error {code}{meaning}\n{text}".rstrip())
        error.code = code
        return error

    def allow(self, seconds: int) -> None:
        """Has the card end a kernel that runs for longer than this, or than any earlier limit.

        The limit holds for the whole process, so it is left to whoever initialised ACL.
        """
        with _starting:
            if self._is_ours and seconds > self._timeout:
                self.call("rt.set_op_execute_time_out", seconds)
                self._timeout = seconds

    def await_logs(self) -> None:
        """Gives the card's log time to reach the host, if a kernel has just failed."""
        time.sleep(max(self._logs_arrive - time.monotonic(), 0))

    def soc_name(self) -> str | None:
        name: str | None = self._module.get_soc_name()
        return name

    def card_count(self) -> int:
        """The number of cards that CANN sees. Raises an error if there is none."""
        advice = "check that `npu-smi info` lists a card, and that this user may open /dev/davinci*"
        try:
            count: int = self.call("rt.get_device_count")
        except AclError as error:
            raise DeviceError(f"CANN sees no card: {advice}. {error}") from error
        if count == 0:
            raise DeviceError(f"CANN sees no card: {advice}")
        return count

    def _take_text(self) -> str:
        try:
            return self._module.get_recent_err_msg() or ""
        except UnicodeDecodeError as error:  # pyACL decodes whatever bytes ACL gives it as UTF-8
            return error.object.decode(errors="replace")


def import_acl() -> ModuleType:
    # Without this, every process waits up to 2 s at its end for the card's log. CANN reads it only
    # once, so after a failure `await_logs` does the waiting.
    os.environ.setdefault("ASCEND_LOG_DEVICE_FLUSH_TIMEOUT", "0")
    try:
        module = import_module("acl")
    except ImportError as error:
        raise DeviceError(f"CANN's Python module, acl, does not load ({error}): {SET_UP}") from None
    if not hasattr(module, "get_soc_name"):
        raise DeviceError(f"an unrelated package hides CANN's acl module; uninstall {module!r}")
    return module


def start_acl() -> PyAcl:
    with _starting:
        return _start(import_acl())


def card_present() -> bool:
    """Whether CANN is set up and sees a card. Without CANN, nothing is imported."""
    try:
        find_toolkit()
        return start_acl().card_count() > 0
    except DeviceError:
        return False


@cache
def _start(module: ModuleType) -> PyAcl:
    return PyAcl(module)


def _finalize(module: ModuleType, process: int) -> None:
    if os.getpid() == process:
        module.finalize()  # at exit there is no caller left to tell of a failure
