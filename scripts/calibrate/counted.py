"""Builds any kernel file as the package's own are built, so that its scalar work is counted."""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

from im2cube.common.files import bundled
from im2cube.sim import recorder

COUNT = Path(__file__).parents[2] / "kernels/recorder/count.py"


def compile_counted(path: Path) -> ctypes.CDLL:
    """For `recorder.record_counted`. Each kernel takes the arena and a struct."""
    recorder.library()
    with tempfile.TemporaryDirectory() as folder:
        counted, built = Path(folder, "kernel.o"), Path(folder, "kernel.so")
        subprocess.run([sys.executable, COUNT, path, counted, "-I", bundled("ascend")], check=True)
        subprocess.run(
            ["c++", "-shared", "-o", built, counted, recorder.library_path()], check=True
        )
        return ctypes.CDLL(str(built))
