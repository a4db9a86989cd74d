"""Fit a long validation table on one screen. A failing step always keeps a row of its own."""

from dataclasses import replace
from itertools import groupby, pairwise

from im2cube.report.columns import Row


def folded(rows: list[Row], room: int) -> list[Row]:
    """Merge adjacent rows with the same outcome, just enough to fit in `room` lines."""
    runs = [list(run) for _, run in groupby(rows, _outcome)]
    for size in range(1, len(rows) + 1):
        groups = [group for run in runs for group in _split(run, size)]
        if len(groups) <= max(room, len(runs)):
            break
    return [_joined(group) for group in groups]


def _outcome(row: Row) -> object:
    check = row.check
    if check is None or check.status == "fail":
        return row.index
    return check.status, check.reason, check.nan > 0, check.inf > 0


def _split(run: list[Row], size: int) -> list[list[Row]]:
    """Groups of `size` steps with MACs, each with the lighter steps that follow it."""
    starts = [at for at, row in enumerate(run) if at == 0 or row.step.macs][::size]
    return [run[start:end] for start, end in pairwise([*starts, len(run)])]


def _joined(rows: list[Row]) -> Row:
    """The first step's row, with the nodes of all and the worst of each figure."""
    checks = [row.check for row in rows if row.check]
    if len(checks) < 2:
        return rows[0]
    check = replace(checks[0], drift=max(each.drift or 0 for each in checks))
    if figures := [each.metrics for each in checks if each.metrics]:
        metrics = replace(
            figures[0],
            relative_l2=max(each.relative_l2 for each in figures),
            max_abs_error=max(each.max_abs_error for each in figures),
            cosine=min(each.cosine for each in figures),
        )
        check = replace(check, metrics=metrics, worst=max(each.worst or 0 for each in checks))
    for name, worst in (("off_by_one", max), ("snr_db", min), ("saturated", max)):
        known = [value for each in checks if (value := getattr(each, name)) is not None]
        check = replace(check, **{name: worst(known, default=None)})  # type: ignore[arg-type]
    step = replace(rows[0].step, nodes=tuple(node for row in rows for node in row.step.nodes))
    return replace(rows[0], step=step, check=check, last=rows[-1].index)
