"""`im2cube serve` against a bare `Session`: throughput, added latency, and ten times the load.

    python -m scripts.measure.serving MODEL [--device cpu] [--threads 1] [--seconds 2]

The server runs in a process of its own, on loopback. The clients are `tritonclient`'s, in this one.
Each figure is given by the clock, and by the CPU time of the server or of the session.
"""

import argparse
import asyncio
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import numpy as np
import psutil
from tritonclient.http import InferenceServerClient, InferInput
from tritonclient.utils import np_to_triton_dtype

from im2cube import Session
from im2cube.common.arrays import Array
from im2cube.inputs import seeded_feeds
from im2cube.opening import open_model, with_open_batch
from im2cube.serve.models import name_of

CLIENTS, ROUNDS, OVERLOAD = 16, 3, 10
QUEUE = "--max-queue=64"  # short, so that it is full for nearly all of the overload


class Served:
    """A running server of one model, and requests for it."""

    def __init__(self, process: subprocess.Popen[str], model: str, feeds: dict[str, Array]) -> None:
        assert process.stdout
        self.address = process.stdout.readline().split("//")[-1].strip()
        self.process, self.name = psutil.Process(process.pid), name_of(model)
        self.inputs = [
            InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for name, x in feeds.items()
        ]

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def ask(self, seconds: float) -> int:
        with InferenceServerClient(self.address) as client:
            return repeat(lambda: client.infer(self.name, self.inputs), seconds)

    def batches(self) -> float:
        with urlopen(f"http://{self.address}/metrics") as response:
            lines = response.read().decode().splitlines()
        return sum(float(x.split()[-1]) for x in lines if x.startswith("im2cube_batch_items_count"))


def repeat(call: Callable[[], object], seconds: float) -> int:
    end, count = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        call()
        count += 1
    return count


def per_item(work: Callable[[], int], cpu: Callable[[], float]) -> Array:
    """The milliseconds of each of the items that `work` counts: by the clock, and of CPU time."""
    start = np.array([time.perf_counter(), cpu()])
    items = work()
    return np.asarray(([time.perf_counter(), cpu()] - start) * 1e3 / items)


def compare(
    served: Served, session: Session, feeds: dict[str, Array], clients: int, seconds: float
) -> tuple[Array, Array, int]:
    """The median times of an item, served and bare, and the batch size that the server came to."""
    ours, bare, answered = [], [], [0]

    def ask() -> int:
        with ThreadPoolExecutor(clients) as pool:
            answered[0] = sum(pool.map(served.ask, [seconds] * clients))
        return answered[0]

    for _ in range(ROUNDS):
        before = served.batches()
        ours.append(per_item(ask, served.cpu_seconds))
        batch = round(answered[0] / (served.batches() - before))
        stacked = {name: x.repeat(batch, 0) for name, x in feeds.items()}
        session.run(None, stacked)

        def run(stacked: dict[str, Array] = stacked, batch: int = batch) -> int:
            return batch * repeat(lambda: session.run(None, stacked), seconds / 2)

        bare.append(per_item(run, time.process_time))
    return np.median(ours, 0), np.median(bare, 0), batch


async def overload(served: Served, rate: float, seconds: float) -> None:
    """Sends requests at this rate, whatever the answers, and watches the server's memory."""
    body, length = InferenceServerClient.generate_request_body(served.inputs)
    request = (
        f"POST /v2/models/{served.name}/infer HTTP/1.1\r\nHost: {served.address}\r\n"
        f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {length}\r\n\r\n"
    ).encode() + body
    host, port = served.address.split(":")
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
    room = asyncio.Semaphore(900)  # connections, below the usual limit on open files

    async def send() -> str:
        try:
            reader, writer = idle.pop() if idle else await asyncio.open_connection(host, int(port))
            writer.write(request)
            await writer.drain()
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            await reader.readexactly(int(head.partition("\ncontent-length:")[2].split()[0]))
        except (OSError, EOFError):
            return "no answer"
        finally:
            room.release()
        idle.append((reader, writer))
        return head.split()[1]

    start, memory = time.perf_counter(), [0]
    tasks: list[asyncio.Task[str]] = []
    while (elapsed := time.perf_counter() - start) < seconds:
        while len(tasks) < elapsed * rate:
            await room.acquire()
            tasks.append(asyncio.create_task(send()))
        await asyncio.sleep(0.002)
        if elapsed > len(memory) * seconds / 8:
            memory.append(served.process.memory_info().rss >> 20)
    statuses = Counter(await asyncio.gather(*tasks))
    for _, writer in idle:
        writer.close()
    print(f"Overload: {len(tasks) / elapsed:.0f} requests/s of {rate:.0f} sent, {dict(statuses)}")
    print(f"  the server's MiB meanwhile: {', '.join(map(str, memory[1:]))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="of each round")
    flags = parser.parse_args()
    session = Session(with_open_batch(open_model(flags.model)), flags.device, threads=flags.threads)
    feeds = seeded_feeds(session.model)
    options = [f"--device={flags.device}", f"--threads={flags.threads}", "--port=0", QUEUE]
    command = [sys.executable, "-m", "im2cube", "serve", flags.model, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            served = Served(process, flags.model, feeds)
            alone, bare, _ = compare(served, session, feeds, 1, flags.seconds)
            for kind, ours, theirs in zip(("clock", "CPU time"), alone, bare, strict=True):
                print(f"One client, by {kind}: {ours:.2f} ms, {ours - theirs:.2f} ms over bare")
            busy, bare, batch = compare(served, session, feeds, CLIENTS, flags.seconds)
            for kind, ours, theirs in zip(("clock", "CPU time"), busy, bare, strict=True):
                print(
                    f"{CLIENTS} clients, by {kind}: {1e3 / ours:.0f} items/s,"
                    f" {theirs / ours:.0%} of bare at a batch of {batch}"
                )
            asyncio.run(overload(served, OVERLOAD * 1e3 / busy[0], 4 * flags.seconds))
        finally:
            process.terminate()


if __name__ == "__main__":
    main()
