"""Run a classifier on each misbehaving chip that the stand-in for `acl` plays.

    python -m scripts.check.first_run MODEL.onnx INT8.onnx PHOTO LABEL [--only CHIP...]

Each chip runs the file, and then a compiled folder with no compiler, in two processes each. The
INT8 model goes to the chips that round INT8 another way or wrap it.
The times are the stand-in's, which simulates each launch and builds with the host compiler.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from im2cube.a2.device import A2Device
from im2cube.common.features import PLAIN, Feature
from im2cube.common.options import Options
from im2cube.execution.pipeline import Form, plan_model
from im2cube.graph.load import load_model
from im2cube.guard.ladder import describe
from im2cube.inputs.shapes import default_shape
from im2cube.sim import SimDriver
from tests.npu.chips import CHIPS
from tests.npu.fixtures import ROOT, install_cann

RUNGS = (Feature.NONE, Feature.SATURATION, Feature.SATURATION | Feature.BLOCKS, PLAIN)
FORMS = [rung | types for types in (Feature.NONE, Feature.INT8) for rung in RUNGS]


@dataclass(frozen=True)
class Outcome:
    """One process's result."""

    is_right: bool
    avoids: Feature
    launches: int
    cpu_seconds: float
    hung_seconds: int  # which a card would add

    def __str__(self) -> str:
        hung = f" + {self.hung_seconds} s hung" if self.hung_seconds else ""
        wrong = "" if self.is_right else ", WRONG"
        return f"{self.cpu_seconds:.0f} s{hung}, {self.launches} launches{wrong}"


@dataclass(frozen=True)
class Trial:
    """One model on one chip."""

    chip: str
    model: Path
    scratch: Path
    settings: argparse.Namespace

    @property
    def compiler(self) -> str:
        return CHIPS[self.chip].refused_kernel or "sound"

    @property
    def folder(self) -> Path:
        return (
            self.scratch
            / f"{'int8' if self.model == self.settings.int8 else 'float'}-{self.compiler}"
        )

    def compile(self) -> None:
        if not self.folder.exists():
            self._im2cube(self._home("compile"), "compile", self.model, "-o", self.folder)

    def run_twice(self, source: Path) -> list[Outcome]:
        home = self._home(source.name)
        return [self._run(home, source) for _ in range(2)]

    def _home(self, name: str) -> Path:
        """A cache with no verdict. Kernel libraries are shared, since they take long to build."""
        home = self.scratch / f"{self.chip}, {name}"
        (home / "im2cube").mkdir(parents=True)
        if name == self.model.name:
            (shared := self.scratch / f"kernels-{self.compiler}").mkdir(exist_ok=True)
            (home / "im2cube/kernels").symlink_to(shared)
        return home

    def _run(self, home: Path, source: Path) -> Outcome:
        before = _cpu_seconds()
        done = self._im2cube(home, "run", source, self.settings.photo, "--top", "1")
        said = " ".join(done.stderr.split())
        avoids = next((f for f in FORMS if f"running {describe(f)}," in said), Feature.NONE)
        report = json.loads((home / "report.json").read_text())
        is_right = self.settings.label in done.stdout and "widened" not in said
        return Outcome(is_right, avoids, cpu_seconds=_cpu_seconds() - before, **report)

    def _im2cube(self, home: Path, *arguments: str | Path) -> "subprocess.CompletedProcess[str]":
        cann = self.scratch / "cann"
        has_compiler = arguments[1] != self.folder
        environment = os.environ | {
            "ASCEND_HOME_PATH": str(cann),
            "PATH": f"{cann}/bin:{os.environ['PATH']}" if has_compiler else "",
            "PYTHONPATH": f"{cann}/python:{ROOT}",
            "XDG_CACHE_HOME": str(home),
            "STAND_IN_CHIP": self.chip,
            "STAND_IN_REPORT": str(home / "report.json"),
        }
        command = [sys.executable, "-m", "im2cube", *arguments, "--device", "npu"]
        command += ["--preprocess", self.settings.preprocess]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{self.chip}: {done.stderr}")
        return done


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@cache
def modelled_us(path: Path, avoids: Feature, cube_cores: int | None) -> float:
    options, model = Options("sim"), load_model(path)
    driver = SimDriver(options)
    if cube_cores:
        l2_bytes = driver.chip.l2_bytes * cube_cores // driver.chip.cube_cores
        driver.chip = replace(driver.chip, cube_cores=cube_cores, l2_bytes=l2_bytes)
    feeds = {each.name: np.zeros(default_shape(each), each.dtype) for each in model.inputs}
    names, form = [each.name for each in model.outputs], Form(is_watched=True, avoids=avoids)
    plan = plan_model(model, feeds, names, A2Device(driver, options), options, form=form)
    return plan.profile(feeds, warmup=0, repeats=1, timeline=False).samples_us[0]


def check(trial: Trial) -> bool:
    """Prints a chip's two rows. The second process must start where the first one ended."""
    passed = True
    for kind, source in (("file", trial.model), ("folder", trial.folder)):
        first, second = trial.run_twice(source)
        us = modelled_us(trial.model, first.avoids, CHIPS[trial.chip].cube_cores)
        form = f"{describe(first.avoids)}, {us:.1f} µs modelled"
        print(f"{trial.chip:23} {kind:6} {form}; first {first}; second {second}", flush=True)
        passed &= first.is_right and second.is_right and first.avoids == second.avoids
        passed &= not second.hung_seconds and second.launches <= first.launches
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "int8", "photo"):
        parser.add_argument(name, type=Path)
    parser.add_argument("label")
    parser.add_argument("--preprocess", default="tensorflow")
    parser.add_argument("--only", nargs="+", choices=CHIPS, default=list(CHIPS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(settings.jobs) as pool:
        install_cann(Path(scratch, "cann"))
        trials = []
        for chip in settings.only:
            model = settings.int8 if "INT8" in chip or "wrapping" in chip else settings.model
            trials.append(Trial(chip, model, Path(scratch), settings))
        list(pool.map(Trial.compile, {trial.folder: trial for trial in trials}.values()))
        return 0 if all(list(pool.map(check, trials))) else 1


if __name__ == "__main__":
    sys.exit(main())
