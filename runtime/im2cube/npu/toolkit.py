"""The CANN toolkit that `set_env.sh` selected."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from im2cube.errors import DeviceError, NoCompilerError

OLDEST_MAJOR = 9
SET_UP = (
    f"install the CANN toolkit, {OLDEST_MAJOR}.0 or later, and run"
    " `source /usr/local/Ascend/cann/set_env.sh`"
)


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: str  # "unknown" where the toolkit does not say
    bisheng: Path | None

    @property
    def too_old(self) -> bool:
        major = re.match(r"\d+", self.version)
        return major is not None and int(major[0]) < OLDEST_MAJOR

    @property
    def has_batch_mode(self) -> bool:
        """Whether the toolkit has `__schedmode__(1)`, which starts a kernel's cores at once."""
        return tuple(map(int, re.findall(r"\d+", self.version)[:2])) >= (9, 1)

    def compiler(self) -> Path:
        """The path of a bisheng that knows `.asc` files. Raises an error if there is none."""
        if self.too_old:
            raise NoCompilerError(f"CANN at {self.home} is version {self.version}: {SET_UP}")
        if self.bisheng is None:
            raise NoCompilerError(f"CANN's compiler, bisheng, is not on PATH: {SET_UP}")
        return self.bisheng


def find_toolkit() -> Toolkit:
    home = os.environ.get("ASCEND_HOME_PATH")
    if not home:
        raise DeviceError(f"CANN was not found (ASCEND_HOME_PATH is not set): {SET_UP}")
    if not Path(home).is_dir():
        raise DeviceError(f"CANN was not found (ASCEND_HOME_PATH, {home}, is no folder): {SET_UP}")
    bisheng = shutil.which("bisheng")
    return Toolkit(Path(home).resolve(), _version(Path(home)), Path(bisheng) if bisheng else None)


def _version(home: Path) -> str:
    for path in home.glob("*-linux/ascend_toolkit_install.info"):
        if found := re.search(r"^version=(\S+)", path.read_text(errors="replace"), re.MULTILINE):
            return found[1]
    return "unknown"
