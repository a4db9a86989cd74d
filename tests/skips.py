"""The pytest flag `--no-skips`, so that a full run cannot pass by leaving tests out."""

import pytest

# No installation can mend a skip whose reason begins like this, so it stays a skip.
PROCESSOR = "this CPU has no "


def pytest_addoption(parser):
    text = f"fail each test that would skip, unless its reason begins with {PROCESSOR!r}"
    parser.addoption("--no-skips", action="store_true", help=text)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _failing_a_skip((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _failing_a_skip((yield), collector.config)


def _failing_a_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(PROCESSOR):
            report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {reason}"
    return report
