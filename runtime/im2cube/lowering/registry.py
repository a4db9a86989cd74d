"""How a back end says which operators it runs: a `LOWERINGS` tuple in each file of its `ops`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from im2cube.graph import Graph, HostOperator, Operator, Step
from im2cube.graph.rounding import Rounding

Builder = TypeVar("Builder")


@dataclass(frozen=True)
class Refusal:
    """The reason why a device cannot run a step, such as "more than 6 axes". It tests as false."""

    reason: str

    def __bool__(self) -> Literal[False]:
        return False


Verdict: TypeAlias = bool | Refusal


@dataclass(frozen=True)
class Lowered:
    """What a lowering reports of its step. The fields go to its `PlanStep`."""

    operator: str
    tiling: str = ""
    buffers: Mapping[str, int] = field(default_factory=dict)
    exact: bool = False  # it only copied elements
    rounding: Rounding = field(default_factory=Rounding)


@dataclass(frozen=True)
class Lowering(Generic[Builder]):
    """How steps of one operator become a back end's work. No two accept the same step."""

    operator: type[Operator]
    lower: Callable[[Any, Step, Builder], Lowered]
    accepts: Callable[[Any, Step, Graph], Verdict] = lambda op, step, graph: True
    quantized: bool = False  # it is offered the steps that are quantized, and only those


class Lowerings(Generic[Builder]):
    """Finds one back end's lowerings in the registry of the graph that it is given.

    A device supports a step exactly when one of them accepts it.
    """

    def __init__(self, package: str) -> None:
        self._package = package

    def find(self, step: Step, graph: Graph) -> Lowering[Builder] | None:
        fitting = self._offered(step, graph)
        return next((each for each in fitting if each.accepts(step.op, step, graph)), None)

    def supports(self, step: Step, graph: Graph) -> Verdict:
        lack = "no int8 kernel" if step.is_quantized else "no kernel"
        verdict: Verdict = Refusal(step.op.reason if isinstance(step.op, HostOperator) else lack)
        for each in self._offered(step, graph):
            if verdict := each.accepts(step.op, step, graph):
                break
        return verdict

    def lower(self, step: Step, graph: Graph, builder: Builder) -> Lowered:
        first, *others = self._offered(step, graph)
        lowering = self.find(step, graph) if others else first
        assert lowering, "the plan gives a device only steps that it supports"
        return lowering.lower(step.op, step, builder)

    def _offered(self, step: Step, graph: Graph) -> Iterator[Lowering[Builder]]:
        kind, is_quantized = type(step.op), step.is_quantized
        declared = graph.registry.declared(self._package, "LOWERINGS")
        return (x for x in declared if x.operator is kind and x.quantized == is_quantized)
