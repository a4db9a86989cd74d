"""Turns at a card, among all the sessions, processes and users of one machine.

Outside batch mode, two mixed kernels can each take some of the cores and wait for the rest.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

# Unlike /tmp, this is the same folder for a service and for a login shell.
FOLDER = Path("/dev/shm")
_SHORTEST_PAUSE, _LONGEST_PAUSE = 5e-5, 2e-3


def lock_path(device_id: int) -> Path:
    """The lock of a card. Processes may number the cards differently, so it has the driver's id."""
    visible = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "").split(",")
    with suppress(IndexError, ValueError):
        device_id = int(visible[device_id])
    return FOLDER / f"im2cube-card-{device_id}"


def take_turn(path: Path, seconds: float) -> int:
    """Waits for a lock, and returns the descriptor that holds it. Raises OSError if it cannot.

    The system frees the lock of a process that is killed. One that is only stopped keeps it, and so
    the wait has a limit.
    """
    deadline, pause = time.monotonic() + seconds, _SHORTEST_PAUSE
    descriptor = _open(path)
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return descriptor
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {seconds:g} s")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
    except BaseException:
        os.close(descriptor)
        raise


def end_turn(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may have a copy of the descriptor
    os.close(descriptor)


def _open(path: Path) -> int:
    """Opens a lock. It is an empty folder, which any user may lock and only its owner write to."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with suppress(FileNotFoundError):
        return os.open(path, flags)
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(0o755)  # whatever the umask
    return os.open(path, flags)
