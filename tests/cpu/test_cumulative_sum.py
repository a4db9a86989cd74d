import itertools

import numpy as np

from tests.cpu.cases import Case


def test_every_axis_and_order_in_both_layouts(machine):
    net = Case(0)
    values = net.random(2, 11, 5, 7)
    values[1, 3, 2, 4] = np.nan
    plain = net.input(values)
    forms = itertools.product((plain, net.in_pixels(plain)), (0, 1, 2, -1), (0, 1), (0, 1))
    sums = [
        net.CumSum(x, np.array(axis), exclusive=exclusive, reverse=reverse)
        for x, axis, exclusive, reverse in forms
    ]
    machine.check(net, *sums)
