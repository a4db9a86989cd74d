"""Runs the application on Ray Serve: a replica for each card, behind a proxy on each machine."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from im2cube.cluster import actor_needs, assigned_card, connected, worker_count
from im2cube.errors import DeviceError, InputError
from im2cube.serve.access import AccessRules
from im2cube.serve.app import BODY_SECONDS, Application
from im2cube.serve.models import ServedModel
from im2cube.serve.server import tune_process

NAME = "im2cube"
POLL_SECONDS = 0.1


class _Handover(Response):
    """A response that leaves the whole exchange to the application."""

    def __init__(self, application: Application) -> None:
        super().__init__()
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._application(scope, receive, send)


class Replica:
    """The application on the one card that Ray assigned. Ray replaces it if the card fails."""

    def __init__(self, models: Sequence[ServedModel], access: AccessRules) -> None:
        _keep_grpc_on(import_module("ray").util.get_node_ip_address())
        tune_process()
        name = import_module("ray.serve").get_replica_context().replica_id.unique_id
        self._application = Application(models, [assigned_card()], access, name)
        self._application.batcher.start()

    async def __call__(self, _: Request) -> Response:
        return _Handover(self._application)

    async def check_health(self) -> None:
        if not self._application.batcher.working_cards:
            raise DeviceError("its card has failed")

    async def __del__(self) -> None:  # Ray awaits it, once the replica's requests are answered
        with suppress(AttributeError):
            await asyncio.to_thread(self._application.batcher.close)


class RayServer:
    """A server on a Ray cluster, with the interface of `Server`."""

    def __init__(self, models: Sequence[ServedModel], address: str, access: AccessRules) -> None:
        if not access.port:
            raise InputError("with --ray every machine listens on one port, so --port cannot be 0")
        self._models = [
            replace(each, options=replace(each.options, threads=each.options.threads or 1))
            for each in models
        ]
        self._address, self._access, self._stopping = address, access, False

    def run(self, on_ready: Callable[[str], None]) -> None:
        # Connecting takes over both of these.
        results, on_sigterm = sys.stdout, signal.getsignal(signal.SIGTERM)
        with connected(self._address, "serve") as ray:
            signal.signal(signal.SIGTERM, on_sigterm)
            serve = import_module("ray.serve")
            needs = actor_needs([each.options for each in self._models])
            count = worker_count(needs, ray.cluster_resources(), None)
            # Ray would keep that Serve's address, which may be open to more than was asked for.
            if serve.status().proxies or serve.status().applications:
                raise InputError("Ray Serve already runs on this cluster; `serve shutdown` ends it")
            try:
                self._deploy(serve, needs, count)
                with redirect_stdout(results):
                    on_ready(self._access.url)
                while not self._stopping:
                    time.sleep(POLL_SECONDS)
                serve.delete(NAME)  # waits for the replicas to answer what they accepted
            except (RuntimeError, ray.exceptions.RayError) as error:
                raise DeviceError(
                    f"Ray Serve failed: {str(error).strip().splitlines()[-1]}"
                ) from None
            finally:
                serve.shutdown()

    def stop(self) -> None:
        self._stopping = True

    def _deploy(self, serve: Any, needs: dict[str, int], count: int) -> None:
        access, quiet = self._access, {"log_level": "ERROR", "enable_access_log": False}
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(
            http_options={"host": access.address, "port": access.port}, logging_config=quiet
        )
        deployment = serve.deployment(
            num_replicas=count,
            ray_actor_options={"num_cpus": needs.pop("CPU"), "resources": needs},
            max_ongoing_requests=access.max_queue,
            max_queued_requests=access.max_queue,
            graceful_shutdown_timeout_s=BODY_SECONDS,
            health_check_period_s=1,
        )(Replica)
        serve.run(deployment.bind(self._models, access), name=NAME, logging_config=quiet)


def _keep_grpc_on(address: str) -> None:
    """Has this process's gRPC servers listen on one address, where they ask for every one.

    Ray starts such a server in each replica, after its constructor, and no setting moves it. It
    unpickles what it is sent, so on a local cluster it must stay on loopback with the rest of Ray.
    """
    server = import_module("grpc.aio._server").Server
    host = f"[{address}]" if ":" in address else address

    def moved(add_port: Callable[..., int]) -> Callable[..., int]:
        return lambda self, wanted, *rest: add_port(self, wanted.replace("[::]", host), *rest)

    server.add_insecure_port = moved(server.add_insecure_port)
    server.add_secure_port = moved(server.add_secure_port)
