"""The time from an edit of the tutorial's kernel to its result and its modelled time.

Each round is a new process, as when a script is run again, so Python's imports count.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PAGE = Path(__file__).parents[2] / "docs/own-kernel.md"
ROUNDS = 3


def processor_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    first = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[0]
    run = "KernelFile(file).run(*launch)"
    both = "kernels = KernelFile(file); kernels.run(*launch); kernels.bench(*launch)"
    for title, script in (("result", first), ("result and time", first.replace(run, both))):
        samples = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                before = processor_seconds(), time.perf_counter()
                subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
                samples.append((processor_seconds() - before[0], time.perf_counter() - before[1]))
        processor, wall = map(median, zip(*samples, strict=True))
        print(f"{title}: {processor:.2f} s of processor time, {wall:.2f} s in all")


if __name__ == "__main__":
    main()
