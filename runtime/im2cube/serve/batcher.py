"""Gathers waiting requests into batches, and runs each on the first card that is free.

Nothing waits for a batch to fill. A card takes what is there, so batches grow with the load.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from im2cube.common.arrays import Array, Shape, Values
from im2cube.common.wording import printable
from im2cube.errors import DeviceError, ModelError
from im2cube.lowering.batch_pieces import Pieces
from im2cube.opening import why_not_any_batch
from im2cube.serve.access import Rejection
from im2cube.serve.models import ServedModel
from im2cube.session import Session

ItemShapes: TypeAlias = tuple[tuple[str, Shape], ...]  # of each input, without the batch axis
PROOFS_KEPT = 4096
LOG = logging.getLogger("im2cube.serve")


class QueuedRequest:
    """One request's checked feeds, and the future of the model's outputs for them."""

    def __init__(self, served: ServedModel, feeds: Values) -> None:
        self.served, self.feeds = served, feeds
        first_axes = {value.shape[:1] for value in feeds.values()}
        # 0 if it must run alone.
        self.items = sum(first_axes.pop()) if served.batches and len(first_axes) == 1 else 0
        start = 1 if self.items else 0
        self.shapes: ItemShapes = tuple((name, x.shape[start:]) for name, x in feeds.items())
        self.outputs: Future[list[Array]] = Future()
        self.outputs.set_running_or_notify_cancel()  # a client that leaves cannot cancel a batch


class CardWorker:
    """A session of each model on one card. Any other device counts as a single card."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.works = False
        self.sessions: dict[ServedModel, Session] = {}
        self.planner = ThreadPoolExecutor(1)  # runs the batches that have no plan yet
        self._has_run: tuple[Session, Values] | None = None

    def warm(self, served: ServedModel, stack: ExitStack) -> None:
        """Opens the model, makes its usual plans, and runs the first of them."""
        options = replace(served.options, device_id=self.number)
        session = stack.enter_context(Session(served.model, **asdict(options)))
        self.sessions[served] = session
        for shapes in served.examples:
            feeds = {x.name: np.zeros(shapes[x.name], x.dtype) for x in served.model.inputs}
            try:
                session.first_plan(feeds)
            except ModelError as error:
                listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
                raise ModelError(f"cannot warm {served.name} for {listed}:", *error.args) from None
            if shapes is served.examples[0]:
                self.run(served, feeds, None)

    def has_plans(self, batch: Sequence[QueuedRequest]) -> bool:
        first, items = batch[0], sum(job.items for job in batch)
        session = self.sessions[first.served]
        if len(batch) == 1 and (not items or items in first.served.batches):
            return session.has_plan(first.feeds)
        return all(
            session.has_plan(
                {n: np.broadcast_to(x[0], (size, *x.shape[1:])) for n, x in first.feeds.items()}
            )
            for size in {*Pieces.of(items, first.served.batches).sizes}
        )

    def run(self, served: ServedModel, feeds: Values, pieces: Pieces | None) -> list[Array]:
        session = self.sessions[served]
        if pieces:
            return next(pieces.join(list(session.run_many(pieces.cut([feeds])))))
        outputs = session.run(None, feeds)
        self._has_run = self._has_run or (session, feeds)
        return outputs

    def is_broken(self, served: ServedModel) -> bool:
        """Whether an error of the device was the card's own: it cannot run what it once did."""
        if served.options.device != "npu":
            return False
        try:
            return not self._has_run or not self._has_run[0].run(None, self._has_run[1])
        except DeviceError:
            return True


class Batcher:
    """The cards of a server, and the jobs that wait for them.

    `on_batch` is told the model and the number of items of each batch that has run.
    """

    def __init__(
        self,
        models: Sequence[ServedModel],
        cards: Sequence[int],
        max_bytes: int,
        on_batch: Callable[[ServedModel, int], None],
    ) -> None:
        self.cards = [CardWorker(number) for number in cards]
        self._models, self._max_bytes, self._on_batch = models, max_bytes, on_batch
        self._waiting: dict[
            Hashable, deque[QueuedRequest]
        ] = {}  # by model and shape, which take turns
        self._changed = threading.Condition()
        self._stays_apart = lru_cache(PROOFS_KEPT)(_stays_apart)
        self._opening = threading.Lock()
        self._opened = ExitStack()
        self._closing = False
        self.is_warm = False

    def start(self) -> None:
        """Warms the cards one by one. Each takes jobs from then on."""
        for card in self.cards:
            with self._opening:
                if self._closing:
                    return
                for served in self._models:
                    card.warm(served, self._opened)
                card.works = True
                thread = threading.Thread(target=self._work, args=[card])
                thread.start()
                self._opened.callback(card.planner.shutdown)
                self._opened.callback(thread.join)
        self.is_warm = True

    def close(self) -> None:
        """Finishes the jobs that wait, and then closes the sessions."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        with self._opening:
            self._opened.close()

    @property
    def working_cards(self) -> int:
        return sum(card.works for card in self.cards)

    def submit(self, job: QueuedRequest) -> None:
        with self._changed:
            if self._closing or not self.working_cards:
                state = "no card works" if self.is_warm else "the server is still warming up"
                raise Rejection(503, state)
            key = (job.served, job.shapes) if job.items else job
            self._waiting.setdefault(key, deque()).append(job)
            self._changed.notify()

    def _work(self, card: CardWorker) -> None:
        while batch := self._take(card):
            if card.has_plans(batch):
                self._answer(card, batch)
            else:  # the card goes on with the shapes that it knows
                card.planner.submit(self._answer, card, batch)
            del batch  # or an idle card would hold on to it

    def _take(self, card: CardWorker) -> list[QueuedRequest]:
        """The next batch, as soon as one job waits. It is empty when the card is to stop."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing or not card.works)
            if not self._waiting or not card.works:
                return []
            key = next(iter(self._waiting))
            alike = self._waiting.pop(key)
            batch = [first := alike.popleft()]
            if alike:
                item_bytes = max(sum(x.nbytes for x in first.feeds.values()) // first.items, 1)
                room = min(first.served.batches[-1], self._max_bytes // item_bytes) - first.items
                while alike and (room := room - alike[0].items) >= 0:
                    batch.append(alike.popleft())
            if alike:
                self._waiting[key] = alike
            return batch

    def _answer(self, card: CardWorker, batch: Sequence[QueuedRequest]) -> None:
        """Gives each job its outputs, or an error that is its own or the card's."""
        try:
            results = self._run(card, batch) if card.works else None
        except Exception as error:
            if isinstance(error, DeviceError) and card.is_broken(batch[0].served):
                self._retire(card, error)
            elif len(batch) == 1:
                batch[0].outputs.set_exception(error)
                return
            results = None
        if results:
            self._on_batch(batch[0].served, sum(job.items or 1 for job in batch))
            for job, outputs in zip(batch, results, strict=True):
                job.outputs.set_result(outputs)
            return
        for job in batch:
            if card.works:
                self._answer(card, [job])
            else:
                job.outputs.set_exception(Rejection(503, f"card {card.number} has failed"))

    def _run(self, card: CardWorker, batch: Sequence[QueuedRequest]) -> list[list[Array]] | None:
        """Each job's outputs, or None if the jobs cannot be shown to stay apart."""
        first, counts = batch[0], [job.items for job in batch]
        served, items = first.served, sum(counts)
        if len(batch) == 1 and (not items or items in served.batches):
            return [card.run(served, first.feeds, None)]
        pieces = Pieces.of(items, served.batches)
        if not all(self._stays_apart(served, first.shapes, n) for n in {*counts, *pieces.sizes}):
            return [card.run(served, first.feeds, None)] if len(batch) == 1 else None
        feeds = {name: np.concatenate([job.feeds[name] for job in batch]) for name in first.feeds}
        outputs = card.run(served, feeds, None if items in served.batches else pieces)
        spans = zip(accumulate(counts), counts, strict=True)
        return [[value[end - count : end] for value in outputs] for end, count in spans]

    def _retire(self, card: CardWorker, error: DeviceError) -> None:
        LOG.error(
            "card %d has failed, and takes no more requests: %s", card.number, printable(str(error))
        )
        with self._changed:
            card.works = False
            self._changed.notify_all()
            while self._waiting and not self.working_cards:
                for job in self._waiting.popitem()[1]:
                    job.outputs.set_exception(Rejection(503, "no card works"))


def _stays_apart(served: ServedModel, shapes: ItemShapes, items: int) -> bool:
    return not why_not_any_batch(served.model, [{name: (items, *item) for name, item in shapes}])
