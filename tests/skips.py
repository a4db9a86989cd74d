"""The pytest flag `--no-skips`, so that a full run cannot pass by leaving tests out."""

from collections import Counter

import pytest

# No installation can mend a skip whose reason begins like one of these, so it stays a skip.
PROCESSOR = "this CPU has no "
NO_SHARED = "the test data folder ../shared is missing"


def pytest_addoption(parser):
    text = "fail each test that would skip, unless it lacks ../shared or a feature of the processor"
    parser.addoption("--no-skips", action="store_true", help=text)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _failing_a_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _failing_a_skip((yield), collector.config)


def pytest_terminal_summary(terminalreporter):
    left_out = {}
    for report in terminalreporter.stats.get("skipped", ()):
        left_out.setdefault(_reason(report), Counter())[report.nodeid.partition("::")[0]] += 1
    for reason, files in left_out.items():
        terminalreporter.write_line(f"Left out, since {reason}:")
        for file, count in sorted(files.items()):
            terminalreporter.write_line(f"{count:6} of {file}")


def _failing_a_skip(report, config):
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and config.getoption("--no-skips"):
        reason = _reason(report)
        if not reason.startswith((PROCESSOR, NO_SHARED)):
            report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {reason}"
    return report


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")
