"""What `validate`, `bench` and `inspect` look at: a session, with the feeds that fix its plan."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from im2cube.common.arrays import Array, Shape, Values
from im2cube.common.options import Options
from im2cube.errors import InputError
from im2cube.execution.batching import mixes_items
from im2cube.execution.device import PlanStep
from im2cube.execution.plan import Plan
from im2cube.inputs import seeded_feeds
from im2cube.model import Model
from im2cube.model.feeds import check_feeds
from im2cube.opening import ModelSource, resolve
from im2cube.session import Session

MOST_SEEDED_MACS = 20_000_000


@dataclass(frozen=True)
class Workload:
    """The device, inputs and options that a result was taken with."""

    device: str
    hardware: str
    precision: str
    batch: int
    inputs: Mapping[str, Shape]
    options: Options

    @classmethod
    def of(cls, session: Session, feeds: Values) -> "Workload":
        shapes = {name: value.shape for name, value in feeds.items()}
        batch = _batch(session.model, shapes)
        return cls(
            session.device, session.hardware, session.precision, batch, shapes, session.options
        )


@dataclass(frozen=True)
class IdleNodes:
    """The ONNX nodes that are in no step."""

    folded: tuple[str, ...] = ()  # into constants
    unused: tuple[str, ...] = ()  # by any output

    @classmethod
    def of(cls, plan: Plan) -> "IdleNodes":
        running = {node for step in plan.steps for node in step.nodes}
        needed = {*plan.graph.outputs}
        folded, unused = [], []
        for node in reversed(plan.model.nodes):
            if needed.isdisjoint(node.writes):
                unused.append(node.name)
            else:
                needed.update(node.reads)
                folded.append(node.name)
        return cls(
            *(tuple(n for n in names[::-1] if n not in running) for names in (folded, unused))
        )


@contextmanager
def open_workload(
    model: Session | ModelSource, feeds: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> Iterator[tuple[Session, dict[str, Array]]]:
    """The caller's session, or a new one for which `auto` without a card means `sim`."""
    if not isinstance(model, Session):
        loaded, resolved = resolve(model, options, without_card="sim")
        with Session(loaded, **asdict(resolved)) as session:
            yield session, _checked(session, feeds)
    elif options:
        raise InputError(f"a Session has its own options; got {', '.join(options)} as well")
    else:
        yield model, _checked(model, feeds)


def reopen(session: Session, **changes: Any) -> Session:
    """Another session of the same model, as far widened, with some options changed."""
    other = Session(session.model, **asdict(replace(session.options, **changes)))
    other.adopt(session.form)
    return other


def settled_plan(session: Session, feeds: Values, is_seeded: bool) -> Plan:
    """The plan that `run` settles on. A large model is not simulated for the sake of mere noise."""
    if is_seeded and session.device == "sim":
        plan = session.plan(feeds)
        if sum(step.macs for step in plan.steps) > MOST_SEEDED_MACS:
            return plan
    return session.settle(feeds)


def output_shape(plan: Plan, step: PlanStep) -> Shape:
    """The shape of a step's first output, as ONNX has it. A tensor that a device added has none."""
    if (tensor := plan.graph.tensors.get(step.outputs[0])) is None:
        return ()
    return tuple(tensor.shape[axis] for axis in tensor.axes or range(len(tensor.shape)))


def _batch(model: Model, shapes: Mapping[str, Shape]) -> int:
    """The first axis of the first input, unless it is something else, such as an image's rows."""
    first = next((shape for shape in shapes.values() if shape), (1,))
    may_be_one_item = len(first) < 3 or (len(first) == 3 and 3 in first[::2])  # as RGB is
    return 1 if first[0] > 1 and may_be_one_item and mixes_items(model, shapes) else first[0]


def _checked(session: Session, feeds: Mapping[str, Any] | None) -> dict[str, Array]:
    given = seeded_feeds(session.model) if feeds is None else feeds
    return session.padded(check_feeds(session.model, given))
