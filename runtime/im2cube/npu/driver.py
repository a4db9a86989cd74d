"""The Driver of a real card."""

import weakref

from im2cube.a2.program import Program
from im2cube.a2.target.chips import calibrated_chip
from im2cube.common.options import Options
from im2cube.npu.arena import NpuArena
from im2cube.npu.build import cached_library
from im2cube.npu.card import Card
from im2cube.npu.library import Library
from im2cube.npu.pyacl import start_acl
from im2cube.npu.socs import chip_named
from im2cube.npu.toolkit import find_toolkit


class NpuDriver:
    name = "npu"

    def __init__(self, options: Options) -> None:
        toolkit = find_toolkit()
        acl = start_acl()
        self.card = Card(acl, options.device_id)
        # Also runs for a session that is dropped, and at exit after an error or Ctrl-C.
        self._close = weakref.finalize(self, self.card.close)
        try:
            self.chip = calibrated_chip(options, chip_named(acl.soc_name()))
            self.library = Library(cached_library(toolkit, self.chip.name))
        except BaseException:
            self.close()
            raise
        self.peaks = self.chip.peaks(options.precision)

    def load(self, program: Program) -> NpuArena:
        return NpuArena(self, program)

    def close(self) -> None:
        self._close()
