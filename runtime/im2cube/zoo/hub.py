"""Downloads from the Hugging Face hub."""

import multiprocessing
import posixpath
import signal
import time
from contextlib import suppress
from pathlib import Path

from im2cube.common.cache import bytes_taken, hold_folder, trim
from im2cube.common.files import cache_folder
from im2cube.errors import InputError, ModelError
from im2cube.model.read import external_locations

WEIGHTS_FILE = "model.safetensors"
MOST_CACHED_BYTES = 8 << 30


def download_weights(repository: str, patience: float | None = None) -> Path:
    """The path of a repository's weights. If the hub's cache has them, no request is made.

    It gives up once nothing has arrived for `patience` seconds.
    """
    from huggingface_hub import try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return Path(cached)
    advice = "pass a copy with --weights FILE, or use --untrained for speed and numerics alone"
    if patience is None:
        return _download(repository, WEIGHTS_FILE, None, advice)
    # The client retries for minutes and cannot be told to stop, so it gets a process to be ended.
    ignore_ctrl_c = signal.signal, (signal.SIGINT, signal.SIG_IGN)
    with multiprocessing.get_context("spawn").Pool(1, *ignore_ctrl_c) as pool:
        pending = pool.apply_async(_download, (repository, WEIGHTS_FILE, None, advice))
        size, deadline = _bytes_cached(repository), time.monotonic() + patience
        while not pending.ready():
            pending.wait(0.2)
            if size != (size := _bytes_cached(repository)):
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                raise ModelError(f"the hub was silent for {patience:g} s")
        return pending.get()


def _bytes_cached(repository: str) -> int:
    from huggingface_hub import constants

    total = 0
    for blob in Path(constants.HF_HUB_CACHE).glob(f"*--{repository.replace('/', '--')}/blobs/*"):
        with suppress(FileNotFoundError):  # a finished download is renamed
            total += blob.stat().st_size
    return total


def download_onnx(address: str) -> Path:
    """The file `owner/repo/file.onnx`, with its external data beside it."""
    parts = address.split("/")
    if len(parts) < 3 or not _stays_inside(address):
        raise InputError(f"expected hf:OWNER/REPO/FILE.onnx; got hf:{address}")
    repository, file = "/".join(parts[:2]), "/".join(parts[2:])
    # The hub's own cache holds links, which ONNX refuses as external data.
    folder = cache_folder("hub") / repository
    advice = "download it yourself and pass its path"
    hold_folder(folder)
    before = bytes_taken(folder)
    path = _download(repository, file, folder, advice)
    for location in filter(_stays_inside, map(posixpath.normpath, external_locations(path))):
        _download(repository, posixpath.join(posixpath.dirname(file), location), folder, advice)
    if bytes_taken(folder) > before:  # offline, what is removed could not be fetched again
        trim(cache_folder("hub"), "*/*", MOST_CACHED_BYTES)
    return path


def _stays_inside(path: str) -> bool:
    return not {"", ".."} & set(path.split("/"))


def _download(repository: str, file: str, folder: Path | None, advice: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, local_dir=folder))
    except Exception as error:  # each version of the client has its own HTTP library and errors
        raise ModelError(
            f"cannot download {file} of {repository} from {constants.ENDPOINT}: {_cause(error)}",
            "Check the name and the network, set HF_ENDPOINT to a mirror with"
            f" HF_HUB_DISABLE_XET=1, or {advice}.",
        ) from error


def _cause(error: BaseException) -> str:
    """The cause of a failed download, without the client's long, general advice."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError):
        if error.__cause__ is None:
            return "it is not in the cache, and the client is set to stay offline"
        error = error.__cause__
    match status := getattr(getattr(error, "response", None), "status_code", None):
        case 401 | 403:
            return f"HTTP {status}: it does not exist there, or needs a login (HF_TOKEN)"
        case 404:
            return "HTTP 404: there is no such repository or file"
    return str(error).strip().partition("\n")[0] or type(error).__name__
