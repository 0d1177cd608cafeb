"""The pytest plugin through which kind-e2e lists, selects and follows tests."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["KIND_E2E_PYTEST"])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    selection = FOLDER / "selected.json"
    if selection.exists():
        selected = set(json.loads(selection.read_bytes()))
        items[:] = [item for item in items if item.nodeid in selected]


def pytest_collection_finish(session: pytest.Session) -> None:
    (FOLDER / "collected.json").write_text(json.dumps([item.nodeid for item in session.items]))


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    # pytest-xdist passes each report on to its main process, which writes it.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        fields = ("nodeid", "when", "outcome", "start", "stop", "wasxfail", "longreprtext", "sections")
        with (FOLDER / "reports.jsonl").open("a") as reports:
            print(json.dumps({field: getattr(report, field, None) for field in fields}), file=reports)
