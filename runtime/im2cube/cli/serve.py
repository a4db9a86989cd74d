"""`im2cube serve`."""

import signal
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from im2cube.cli.flags import MODEL_HELP, PhotoFlags, SharedFlags
from im2cube.cli.output import Output
from im2cube.common.wording import printable
from im2cube.errors import InputError

if TYPE_CHECKING:
    from im2cube.serve.models import ServedModel

EXTRA = ("prometheus_client", "pydantic", "starlette", "uvicorn")


def serve(
    model: Annotated[list[str], Argument(metavar="MODEL...", help=MODEL_HELP)],
    *,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    token_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="The token that clients must send. Default: $IM2CUBE_TOKEN."),
    ] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Answer anyone, on any address.")] = False,
    max_body: Annotated[
        int, Option(metavar="MIB", min=1, help="The largest request, also once it is decoded.")
    ] = 64,
    max_queue: Annotated[
        int, Option(metavar="N", min=1, help="How many requests may be open at once.")
    ] = 512,
    ray: Annotated[
        str | None,
        Option(metavar="[ADDRESS]", help="Run on Ray Serve: a cluster, or this machine."),
    ] = None,
    photos: PhotoFlags,
    shared: SharedFlags,
) -> None:
    """Answer requests over HTTP, in batches, by the Open Inference Protocol."""
    from im2cube.serve.access import AccessRules, address_and_token

    address, token = address_and_token(host, token_file, no_auth)
    access = AccessRules(address, port, token, max_body << 20, max_queue)
    if not all(map(find_spec, EXTRA)):
        raise InputError("serving needs an extra; install it with: pip install 'im2cube[serve]'")
    from im2cube.serve.replicas import RayServer
    from im2cube.serve.server import Server, tune_process

    models = load_models(model, shared, photos)
    server = (
        RayServer(models, ray, access) if ray else Server(models, cards_for(models, shared), access)
    )
    tune_process()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: server.stop())
    names, device = printable(", ".join(x.name for x in models)), models[0].options.device
    server.run(lambda url: Output().say(f"Serving {names} on {device}, at {url}"))


def load_models(
    sources: Sequence[str], shared: SharedFlags, photos: PhotoFlags
) -> list["ServedModel"]:
    """The models to serve. Each takes the `--shape`s that name one of its inputs."""
    from im2cube.inputs.shapes import with_usual_shapes
    from im2cube.serve.models import ServedModel, name_of

    models: dict[str, ServedModel] = {}
    shapes = shared.shapes()
    unused = {*shapes}
    for source in sources:
        if (name := name_of(source)) in models:
            raise InputError(f"two models have the name {name!r}; rename one")
        options, loaded = shared.options(source), shared.read(source)
        own = {each.name: shapes[each.name] for each in loaded.inputs if each.name in shapes}
        unused -= own.keys()
        model = with_usual_shapes(loaded, own)
        models[name] = ServedModel.of(
            name, model, options, photos.preprocessing(model), shared.batch
        )
    if unused:
        raise InputError(f"--shape names the input {min(unused)!r}, which no model has")
    return list(models.values())


def cards_for(models: Sequence["ServedModel"], shared: SharedFlags) -> Sequence[int]:
    """Every card of this machine, unless `--device-id` names one."""
    from im2cube.npu.pyacl import start_acl

    if models[0].options.device != "npu" or "device_id" in shared.named:
        return [shared.device_id]
    return range(start_acl().card_count())
