"""Runs the application in this process, on uvicorn."""

import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import uvicorn

from im2cube.errors import InputError
from im2cube.serve.access import AccessRules
from im2cube.serve.app import Application
from im2cube.serve.models import ServedModel

IDLE_SECONDS = 75  # longer than load balancers keep a connection, so that they are first to close
# How long planning may keep the GIL from a request. With Python's 5 ms, each would wait ten times.
SWITCH_SECONDS = 0.0005


def tune_process() -> None:
    """Suits this process's interpreter and allocator to many short requests."""
    sys.setswitchinterval(SWITCH_SECONDS)
    # Once glibc has freed a block of some size, it keeps twice that much for reuse. Otherwise each
    # body takes fresh pages from the system, and their faults double the cost of a request.
    np.empty(16 << 20, np.uint8)


class Server:
    """A server that listens from the start, and says that it is ready once its cards are warm."""

    def __init__(
        self, models: Sequence[ServedModel], cards: Sequence[int], access: AccessRules
    ) -> None:
        self._application = Application(models, cards, access)
        family = socket.AF_INET6 if ":" in access.address else socket.AF_INET
        try:
            self._socket = socket.create_server((access.address, access.port), family=family)
        except OSError as error:
            raise InputError(f"cannot listen on {access.url}: {error.strerror}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = replace(access, port=self._socket.getsockname()[1]).url
        config = uvicorn.Config(
            self._application,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self, on_ready: Callable[[str], None]) -> None:
        """Serves until `stop`, and then finishes the requests that were accepted."""
        batcher = self._application.batcher

        def warm() -> None:
            try:
                batcher.start()
                if batcher.is_warm:
                    on_ready(self.url)
            except BaseException:
                self.stop()
                raise

        with self._socket, ThreadPoolExecutor(1) as thread, closing(batcher):
            warming = thread.submit(warm)
            self._uvicorn.run([self._socket])
        warming.result()

    def stop(self) -> None:
        self._uvicorn.should_exit = True
