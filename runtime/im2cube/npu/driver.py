"""The Driver of a real card."""

import weakref
from pathlib import Path

from im2cube.a2.program import Program
from im2cube.a2.target.chips import calibrated_chip
from im2cube.common.options import Options
from im2cube.npu.arena import NpuArena
from im2cube.npu.build import cached_library
from im2cube.npu.card import Card
from im2cube.npu.contents import Contents
from im2cube.npu.library import Library
from im2cube.npu.pyacl import start_acl
from im2cube.npu.socs import chip_of
from im2cube.npu.toolkit import find_toolkit


class NpuDriver:
    name = "npu"

    def __init__(self, options: Options, library: Path | None = None) -> None:
        """With a library from `build_library`, the programs that it covers need no compiler."""
        self._toolkit = find_toolkit()
        if library is None:
            self._toolkit.compiler()  # is refused now, and not after the model is planned
        acl = start_acl()
        self._libraries = [] if library is None else [Library(library)]
        batch_mode = self._toolkit.has_batch_mode and all(e.batch_mode for e in self._libraries)
        self.card = Card(acl, options.device_id, take_turns=not batch_mode)
        # Also runs for a session that is dropped, and at exit after an error or Ctrl-C.
        self._close = weakref.finalize(self, self.card.close)
        try:
            self.chip = calibrated_chip(options, chip_of(acl, options.device_id))
        except BaseException:
            self.close()
            raise
        self.peaks = self.chip.peaks(options.precision)

    def load(self, program: Program) -> NpuArena:
        return NpuArena(self, self._library_for(Contents.of([program])), program)

    def close(self) -> None:
        self._close()

    def _library_for(self, needs: Contents) -> Library:
        for library in self._libraries:
            if library.contents.covers(needs):
                return library
        self._libraries.append(library := Library(cached_library(self._toolkit, needs)))
        return library
