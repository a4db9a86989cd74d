"""What the guard costs: modelled time on the A2, and the host's processor time.

python -m scripts.measure.guard_cost MODEL...
"""

import argparse
import time
import warnings
from collections.abc import Callable

from im2cube import Session
from im2cube.guard.coverage import ranges_of
from im2cube.guard.witness import Witness
from im2cube.inputs import seeded_feeds


def _ms(work: Callable[[], object], repeats: int) -> float:
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) * 1e3 / repeats


def _measure(model: str, host_only: bool) -> str:
    guarded, bare = (Session(model, "sim", guard=guard) for guard in (True, False))
    feeds = seeded_feeds(guarded.model)
    plan = guarded.plan(feeds)
    first = _ms(lambda: Witness(plan, feeds, "fp16", 1).yardstick(plan.graph.outputs), 3)
    later = _ms(lambda: ranges_of(feeds), 300)
    watches = sum(step.operator == "Watch" for step in plan.steps)
    line = f"{model}: first run {first:.0f} ms, later {later:.3f} ms, {watches} watches"
    if host_only or not watches:
        return line
    on, off = (
        each.profile(feeds, warmup=0, repeats=1, timeline=False).samples_us[0]
        for each in (plan, bare.plan(feeds))
    )
    return f"{line}, modelled {on:.1f} µs against {off:.1f}, {on / off - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--host-only", action="store_true", help="leave out the modelled times")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    for model in flags.models:
        print(_measure(model, flags.host_only), flush=True)


if __name__ == "__main__":
    main()
