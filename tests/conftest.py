import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.update(
    HF_DATASETS_OFFLINE="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_ETAG_TIMEOUT="300",  # The Hub's client overflows on an inherited timeout of more than 24 days.
)
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    """Real data, which lies beside the checkout and is not part of it."""
    if not SHARED.is_dir():
        pytest.skip(f"no real data at {SHARED}")
    return SHARED


@pytest.fixture
def cli(capsys):
    """Run the command in this process. Gives its `returncode`, `stdout` and `stderr`."""
    from feedline.cli import main

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    """Run a program in a new interpreter, and give what it printed."""

    def run(program, *arguments, **options):
        command = [sys.executable, "-c", program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # In CI only a test that needs a GPU may skip, unless the real data is absent altogether.
    if report.skipped and os.environ.get("CI") and SHARED.is_dir() and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
