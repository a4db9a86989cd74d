"""`import acl` for the processes that tests start. STAND_IN_CHIP names the chip that it plays."""

import atexit
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from im2cube.npu import turns
from tests.npu.chips import CHIPS
from tests.npu.strict_acl import StrictAcl

turns.FOLDER = Path(tempfile.mkdtemp())  # each process has cards of its own
atexit.register(shutil.rmtree, turns.FOLDER)
sys.modules[__name__] = card = StrictAcl()
card.quirks = CHIPS[os.environ.get("STAND_IN_CHIP", "sound")]
if card.quirks.refused_kernel:
    os.environ["STAND_IN_REFUSES"] = card.quirks.refused_kernel
if report := os.environ.get("STAND_IN_REPORT"):

    @atexit.register
    def write_report():
        facts = {"launches": len(card.launched), "hung_seconds": card.hung_seconds}
        Path(report).write_text(json.dumps(facts))
