"""Random programs of stores, loads and cross-core flags, judged by a plain second checker."""

import random
from collections import Counter, defaultdict

import numpy as np

from im2cube.sim import KernelFault
from tests.sim.snippets import Snippets

END, LOAD, STORE, SET_ON_MTE2, SET_ON_MTE3, WAIT, RESET = range(7)
BLOCKS = 2
CUBES, VECTORS = [0, 1], [2, 3, 4, 5]

# p holds rows of core, action and two numbers. Every copy has a buffer of its own.
INTERPRETER = Snippets()(
    "mix",
    """TPipe pipe;
    const int core = GetBlockIdx() + (ASCEND_IS_AIC ? 0 : GetBlockNum());
    auto local = ASCEND_IS_AIC ? L1() : Ub();
    if ASCEND_IS_AIC Fill(local, InitConstValueParams<half>(1, 2, 0, 1));
    if ASCEND_IS_AIV Duplicate<half>(local, 1, 32);
    DRAIN;
    int32_t all[4096];  // read at once, since each scalar read of GM stops the core
    __builtin_memcpy(all, p + 1, 4 * p[0]);
    for (const int32_t* row = all; row[1]; row += 4) {
        const int action = row[0] == core ? row[1] : 0, a = row[2], b = row[3];
        if (action == 1)
            DataCopy(local[8 * (row - all) + 32], Gm(x)[a], DataCopyParams(2, 1, b, 0));
        if (action == 2) DataCopy(Gm(x)[a], local, DataCopyParams(2, 1, 0, b));
        if (action == 3 || action == 4)
            recorder::Emit("CrossCoreSetFlag", recorder::Site::Here(), {}, {a, b, action + 1});
        if (action == 5) CrossCoreWaitFlag(a);
        if (action == 6) pipe.Reset();
    }""",
)


def random_sync(rng):
    """A mode, the cores that set its flag, and the cores that wait for it."""
    group = rng.randrange(BLOCKS)
    cube, pair = [CUBES[group]], VECTORS[2 * group : 2 * group + 2]
    return rng.choice(
        [
            (0, CUBES, CUBES),
            (0, VECTORS, VECTORS),
            (1, pair, pair),
            (2, cube, pair),
            (2, pair, cube),
        ]
    )


def random_program(rng):
    """Its rows, and whether it has a race."""
    rows, copies, racy = [], [], False
    issued, finished = defaultdict(set), defaultdict(set)
    for _ in range(rng.randint(2, 4)):
        core, action = rng.choice(CUBES + VECTORS), rng.choice([LOAD, STORE, STORE])
        start, gap = rng.randrange(64), rng.randrange(3)
        elements = {start + burst * 16 * (1 + gap) + i for burst in range(2) for i in range(16)}
        racy |= any(
            elements & others and STORE in (action, other) and number not in finished[core]
            for number, (other, others) in enumerate(copies)
        )
        issued[core, action].add(len(copies))
        copies.append((action, elements))
        rows.append((core, action, start, gap))
        for _ in range(rng.randrange(14)):
            (mode, senders, receivers), drained = random_sync(rng), rng.choice([LOAD, STORE, STORE])
            flag = 3 * mode + (senders[0] in CUBES)
            news = set().union(*(finished[each] | issued[each, drained] for each in senders))
            rows += [
                (each, SET_ON_MTE2 if drained == LOAD else SET_ON_MTE3, flag, mode)
                for each in senders
            ]
            for each in receivers:
                finished[each] |= news
                rows.append((each, WAIT, flag, 0))
        if rng.random() < 0.5:
            rows += [(each, RESET, 0, 0) for each in CUBES + VECTORS]
    return [*rows, (0, END, 0, 0)], racy


def test_verdicts_agree():
    verdicts = Counter()
    for seed in range(400):
        rows, racy = random_program(random.Random(seed))
        try:
            INTERPRETER(p=[np.size(rows), *np.ravel(rows)], blocks=BLOCKS)
            fault = ""
        except KernelFault as error:
            fault = str(error)
        assert ("race: " in fault) == bool(fault) == racy, (seed, fault)
        verdicts[racy] += 1
    assert min(verdicts[True], verdicts[False]) > 100
