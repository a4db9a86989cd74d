"""The ASGI application: its endpoints, and how errors become answers."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

import anyio
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from im2cube.common.arrays import Array
from im2cube.common.files import release
from im2cube.common.wording import printable
from im2cube.errors import Error, InputError, ModelError
from im2cube.serve import protocol, reading
from im2cube.serve.access import BODIES_HELD, AccessRules, Rejection
from im2cube.serve.batcher import LOG, Batcher, QueuedRequest
from im2cube.serve.metrics import ServerMetrics
from im2cube.serve.models import ServedModel

T = TypeVar("T")
VERSION = "1"  # of every model
BODY_SECONDS = 60  # a client that stalls must not keep its place in the queue
LIGHT_JSON = 4096  # bytes or values; more are converted on a thread, so that the loop goes on
LONGEST_CAUSE = 1000  # characters, since a cause may quote the client
OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")  # a probe seldom has the token


class Application:
    """Serves the models on these cards, between `batcher.start` and `batcher.close`."""

    def __init__(
        self,
        models: Sequence[ServedModel],
        cards: Sequence[int],
        access: AccessRules,
        replica: str = "",
    ) -> None:
        self._models = {served.name: served for served in models}
        self._metadata = {served: _metadata(served) for served in models}
        self._access, self._budget = access, reading.Budget(access)
        self._decoders = ThreadPoolExecutor(BODIES_HELD)  # for photos and compressed bodies
        # Long JSON takes many times its size as Python objects, and holds the GIL anyway.
        self._parser = ThreadPoolExecutor(1)
        self._metrics = metrics = ServerMetrics(replica)
        self.batcher = Batcher(
            models, cards, access.max_body, lambda x, items: metrics.count_batch(x.name, items)
        )
        metrics.watch("open_requests", "Requests in the queue.", lambda: self._budget.requests)
        metrics.watch("working_cards", "Cards that work.", lambda: self.batcher.working_cards)
        paths = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        routes = [
            *(Route(f"{path}/infer", self._infer, methods=["POST"]) for path in paths),
            *(Route(f"{path}/ready", self._model_ready) for path in paths),
            *(Route(path, self._model) for path in paths),
            Route("/v2/health/live", self._live),
            Route("/v2/health/ready", self._ready),
            Route("/v2", self._server),
            Route("/metrics", self._scrape),
        ]
        handlers = dict.fromkeys((Error, HTTPException), lambda _, error: _error_response(error))
        self._routed = Starlette(routes=routes, exception_handlers=handlers)
        self._routed.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        authorization = dict(scope["headers"]).get(b"authorization", b"")
        if scope["path"] in OPEN_PATHS or self._access.allows(authorization):
            await self._routed(scope, receive, send)
        else:
            refusal = Rejection(401, "send the server's token, as `Authorization: Bearer TOKEN`")
            await _error_response(refusal)(scope, receive, send)

    async def _infer(self, request: Request) -> Response:
        served, start = self._named(request), time.perf_counter()
        try:
            with self._budget.request() as hold:
                response = await self._answer(served, request, hold)
        except Exception as error:
            response = _error_response(error)
        if response.status_code == 503:
            # Or each connection would keep what has come of the body until its next request.
            with anyio.move_on_after(0.01):
                await request.receive()
        self._metrics.count_request(served.name, response.status_code, time.perf_counter() - start)
        return response

    async def _answer(self, served: ServedModel, request: Request, hold: reading.Hold) -> Response:
        header, tensors = await self._read(request, hold)
        names = [output.name for output in served.model.outputs]
        wanted = header.wanted(names)
        has_photos = any(value.dtype.hasobject for value in tensors.values())
        pool = self._decoders if has_photos else None
        job = QueuedRequest(served, await _call(pool, reading.feeds_for, served, tensors, hold))
        del tensors  # the feeds may be a copy, and only they are counted
        self.batcher.submit(job)
        results = dict(zip(names, await asyncio.wrap_future(job.outputs), strict=True))
        fields = {"model_name": served.name, "model_version": VERSION}
        if header.id is not None:
            fields["id"] = header.id
        values = sum(results[name].size for name, is_binary in wanted.items() if not is_binary)
        pool = self._parser if values > LIGHT_JSON else None
        body, headers = await _call(pool, protocol.encode_response, fields, results, wanted)
        return Response(body, headers=headers)

    async def _read(
        self, request: Request, hold: reading.Hold
    ) -> tuple[protocol.InferenceRequest, dict[str, Array]]:
        length = reading.length_header(request, protocol.HEADER_LENGTH) or 0
        try:
            with anyio.fail_after(BODY_SECONDS):
                body = await reading.read_body(request, length, hold)
        except (TimeoutError, ClientDisconnect):
            raise Rejection(408, f"the body did not arrive within {BODY_SECONDS} s") from None
        if encoding := request.headers.get("content-encoding", "").lower():
            most = self._access.max_body
            body = await _call(self._decoders, reading.inflate, body, encoding, most, hold)
        length = length or len(body)
        pool = self._parser if length > LIGHT_JSON else None
        return await _call(pool, protocol.decode_request, body, length)

    def _named(self, request: Request) -> ServedModel:
        name = request.path_params["name"]
        if name not in self._models:
            raise Rejection(404, f"no model is named {name!r}; there are {', '.join(self._models)}")
        if request.path_params.get("version", VERSION) != VERSION:
            raise Rejection(404, f"each model has only the version {VERSION}")
        return self._models[name]

    async def _live(self, _: Request) -> Response:
        is_live = not self.batcher.is_warm or self.batcher.working_cards > 0
        return _json({"live": is_live}, 200 if is_live else 503)

    async def _ready(self, _: Request, **fields: str) -> Response:
        is_ready = self.batcher.is_warm and self.batcher.working_cards == len(self.batcher.cards)
        return _json({**fields, "ready": is_ready}, 200 if is_ready else 503)

    async def _model_ready(self, request: Request) -> Response:
        return await self._ready(request, name=self._named(request).name)

    async def _model(self, request: Request) -> Response:
        return _json(self._metadata[self._named(request)])

    async def _server(self, _: Request) -> Response:
        return _json(
            {"name": "im2cube", "version": release(), "extensions": ["binary_tensor_data"]}
        )

    async def _scrape(self, _: Request) -> Response:
        return Response(self._metrics.as_text(), headers={"content-type": CONTENT_TYPE_LATEST})


async def _call(pool: Executor | None, function: Callable[..., T], *args: object) -> T:
    """Calls a function on a pool, or with None at once, where a thread would cost more."""
    return await asyncio.wrap_future(pool.submit(function, *args)) if pool else function(*args)


def _metadata(served: ServedModel) -> dict[str, Any]:
    return {
        "name": served.name,
        "versions": [VERSION],
        "platform": "onnx_onnxv1",
        "inputs": list(map(protocol.describe, served.model.inputs)),
        "outputs": list(map(protocol.describe, served.model.outputs)),
    }


def _json(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.dumps(document), status, headers, "application/json")


def _error_response(error: Exception) -> Response:
    cause = str(error)
    if isinstance(error, Rejection):
        status = error.status
    elif isinstance(error, HTTPException):
        status, cause = error.status_code, error.detail
    elif isinstance(error, InputError | ModelError):  # the model works, but not on this input
        status = 400
    else:  # its text may name the server's files
        status, cause = 500, "the request could not be run; the server's log has the cause"
        trace = None if isinstance(error, Error) else error
        LOG.error("a request failed: %s", printable(str(error)), exc_info=trace)
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status)
    return _json({"error": cause[:LONGEST_CAUSE]}, status, headers)
