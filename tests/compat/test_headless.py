import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_headless_install_names_every_dependency():
    page = (ROOT / "docs" / "installing.md").read_text(encoding="utf-8")
    named = re.search(r"pip install (.*)-headless\npip install --no-deps \.", page)[1]
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    required = re.search(r"(?ms)^dependencies = \[(.*?)^]", project)[1]
    assert set(named.split()) == set(re.findall(r'(?m)^ +"([\w-]+)', required))
