import pytest

from darkrun.native.target import VARIABLE, runnable
from tests.guards import guarding


@pytest.fixture(params=runnable(), ids=lambda target: target.name)
def target(request, monkeypatch):
    """Each instruction set that this machine can execute."""
    monkeypatch.setenv(VARIABLE, request.param.name)
    return request.param


@pytest.fixture(params=["start", "end"])
def guards(request):
    with guarding(request.param):
        yield
