import importlib.metadata
import re
from pathlib import Path


def test_the_headless_install_names_every_dependency():
    page = (Path(__file__).parents[2] / "docs" / "installing.md").read_text(encoding="utf-8")
    named = re.search(r"pip install (.*)-headless\npip install --no-deps \.", page)[1]
    required = [line for line in importlib.metadata.requires("darkrun") if "extra ==" not in line]
    assert set(named.split()) == {re.match(r"[\w-]+", line)[0] for line in required}
