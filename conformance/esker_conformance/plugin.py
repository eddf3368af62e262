"""The suite's pytest options. Every run of pytest loads this, so it imports nothing of esker."""

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("esker").addoption
    add("--backend", default="cpu", help="the esker backend to check")
    add("--device-index", type=int, default=0, help="which of its devices")
    add("--backend-option", action="append", default=[], help="one of its settings: NAME=VALUE")
    add("--conformance-model", type=Path, help="check the shapes of this GGUF file instead")
    add("--conformance-repeat", type=int, default=5, help="timed runs of each kernel")
    add("--conformance-deadline", type=float, default=900, help="seconds for each case")
    add("--conformance-report", type=Path, help="write the report there, as JSON and Markdown")
