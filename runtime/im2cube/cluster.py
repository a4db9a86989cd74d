"""Connecting to Ray, and sharing out its cards and cores."""

import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from typing import Any
from unittest import mock

from im2cube.common.options import Options
from im2cube.errors import InputError

LOCAL = "local"
CONNECT_SECONDS = 10
VISIBLE_CARDS = "ASCEND_RT_VISIBLE_DEVICES"

# Ray reads these as it is imported, and hands them to the processes that it starts.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
# Despite its name, this is Ray's switch on every system for staying on the loopback address.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def actor_needs(devices: Sequence[Options]) -> dict[str, int]:
    """The resources of Ray's that one worker takes, to hold a session with each of the options."""
    cards = {"NPU": 1} if any(options.device == "npu" for options in devices) else {}
    return {"CPU": devices[0].threads or 1, **cards}


def assigned_card() -> int:
    """ACL's number for the card that Ray gave this worker, or 0 if it gave none."""
    assigned = import_module("ray").get_runtime_context().get_accelerator_ids().get("NPU")
    return card_number(assigned[0], os.environ.get(VISIBLE_CARDS)) if assigned else 0


def worker_count(needs: dict[str, int], resources: dict[str, float], wanted: int | None) -> int:
    """The workers asked for, or all that fit. Too many are refused, since Ray would hang."""
    room, scarce = min((int(resources.get(name, 0) // need), name) for name, need in needs.items())
    workers = wanted or max(room, 1)
    if workers > room:
        raise InputError(
            f"the workers need {workers * needs[scarce]} of Ray's {scarce} resource;"
            f" the cluster has {resources.get(scarce, 0):g}"
        )
    return workers


def card_number(assigned: str, visible: str | None) -> int:
    """ACL's number for the card that Ray assigned.

    ACL numbers the visible cards from 0, and Ray hides all others unless it is told not to.
    """
    return (
        [each.strip() for each in visible.split(",")].index(assigned) if visible else int(assigned)
    )


@contextmanager
def connected(address: str, library: str) -> Iterator[Any]:
    """The module `ray`, connected to a cluster, or for `local` to one that ends with the block.

    `library` is the part of Ray that is needed: "data" or "serve".
    """
    if address.startswith("ray://"):
        raise InputError(
            "--ray does not work through a ray:// address: run this on a node of the cluster,"
            " with --ray auto, or with the head's HOST:PORT (6379 by default)"
        )
    if address not in (LOCAL, "auto"):
        _check_answers(address)
    settings = QUIET | (LOOPBACK_ONLY if address == LOCAL else {})
    # Ray reports a lost worker on standard output, which is for results.
    with mock.patch.dict(os.environ, settings), redirect_stdout(sys.stderr):
        try:
            ray, _ = map(import_module, ("ray", f"ray.{library}"))
        except ImportError:
            extra = f"Ray {library.title()}; install it with: pip install 'ray[{library}]'"
            raise InputError(f"--ray needs {extra}") from None
        try:
            _start(ray, address)
            yield ray
        finally:
            ray.shutdown()


def _check_answers(address: str) -> None:
    """Refuse an address where nothing listens. Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"no Ray cluster answers at {address} (HOST:PORT): {error}") from error


def _start(ray: Any, address: str) -> None:
    # Even with no dashboard and no usage reports, the API server asks cloud metadata addresses
    # where it is running. No setting stops that, and neither Ray Data nor Serve needs it.
    with mock.patch("ray._private.node.Node.start_api_server"):
        try:
            ray.init(
                address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
            )
        except (ConnectionError, ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"cannot use Ray at {address}: {cause}") from error
