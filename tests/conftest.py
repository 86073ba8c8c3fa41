import os
from pathlib import Path

import numpy as np
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Other people's models, pictures and recorded results, which the repository cannot hold."""
    if not SHARED.is_dir():
        pytest.skip("needs the folder ../shared beside the checkout")
    return SHARED


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("DARKRUN_FAIL_ON_SKIP") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and DARKRUN_FAIL_ON_SKIP is set.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
