"""The pytest plugin through which kind-e2e lists, selects and follows tests.

A command may start pytest several times, so each file is appended to.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["KIND_E2E_PYTEST"])
# The options with which pytest and its usual plugins write a report, and the value that turns each off.
REPORT_OPTIONS = {"xmlpath": None, "htmlpath": None, "report_log": None, "json_report": False, "log_file": os.devnull}
LEFT_OUT: set[str] = set()


def append(name: str, record: object) -> None:
    # pytest-xdist passes each report on to its main process, which writes it.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        with (FOLDER / name).open("a") as file:
            print(json.dumps(record), file=file)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.collectonly:
        append("collected.jsonl", {"junit": config.option.__dict__.get("xmlpath"), "dir": os.getcwd()})
        vars(config.option).update(REPORT_OPTIONS)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    selection = FOLDER / "deselected.json"
    if selection.exists():
        deselected = set(json.loads(selection.read_bytes()))
        LEFT_OUT.update(deselected.intersection(item.nodeid for item in items))
        items[:] = [item for item in items if item.nodeid not in deselected]


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        record = {"nodeid": report.nodeid, "when": "collection", "outcome": "failed", "longreprtext": report.longreprtext}
        append("reports.jsonl", record)


def pytest_collection_finish(session: pytest.Session) -> None:
    append("collected.jsonl", {"ids": [item.nodeid for item in session.items]})


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    fields = ("nodeid", "when", "outcome", "start", "stop", "wasxfail", "longreprtext", "sections")
    append("reports.jsonl", {field: getattr(report, field, None) for field in fields})


def pytest_sessionfinish(session: pytest.Session) -> None:
    # The selected tests may all belong to another start of pytest in the same command.
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and LEFT_OUT:
        session.exitstatus = pytest.ExitCode.OK
