"""Calls under a timeout. No thread can be stopped inside a hung kernel, but a process can."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
_EXIT_SECONDS = 10


class CrashError(Exception):
    """The worker ended in the middle of a call."""


class TimedWorker:
    """A process that runs calls under a timeout. It starts at the first, and again after `stop`."""

    def __init__(self) -> None:
        self._process: multiprocessing.context.SpawnProcess | None = None

    def call(self, seconds: float, function: Callable[..., Result], *args: Any) -> Result:
        try:
            if self._process is None:
                self._start(function)
            self._pipe.send((function, args))
            if not self._pipe.poll(seconds):
                raise TimeoutError(f"no answer in {seconds:g} s")
            return cast(Result, self._pipe.recv())
        except (EOFError, ConnectionError):
            raise CrashError(f"the process ended with status {self.stop()}") from None
        except BaseException:
            self.stop(patience=0)
            raise

    def stop(self, patience: float = _EXIT_SECONDS) -> int | None:
        """Ends the process.

        Returns its exit status, or None if it is stuck in the card's driver.
        """
        process, self._process = self._process, None
        if process is None:
            return None
        self._pipe.close()
        process.join(patience)
        process.kill()
        process.join(_EXIT_SECONDS)
        return process.exitcode

    def _start(self, function: Callable[..., Any]) -> None:
        context = multiprocessing.get_context("spawn")  # pyACL does not survive a fork
        self._pipe, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs, function), daemon=True)
            process.start()
        self._process = process
        self._pipe.recv()


def _serve(pipe: Connection, _imported: object) -> None:
    """The worker's loop. Unpickling `_imported` does the slow imports before any timeout runs."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keeps the vendor's logs out of stdout
    pipe.send("ready")
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        pipe.send(function(*args))
