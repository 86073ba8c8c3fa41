import pytest

from tests.serving import classifier, detector, serving


@pytest.fixture(scope="session")
def url():
    with serving({"model": detector(), "sorter": classifier(), "big": detector(size=96)}) as url:
        yield url
