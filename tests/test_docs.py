import re
import runpy

import pytest

from tests.helpers import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(REPOSITORY / "docs/generate.py"))["generated"]().items():
        assert (REPOSITORY / name).read_text() == text, "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_package_is_in_the_wheel():
    listed = (REPOSITORY / "pyproject.toml").read_text()
    for marker in [
        *REPOSITORY.glob("ipucli/**/__init__.py"),
        *REPOSITORY.glob("commands/**/__init__.py"),
    ]:
        package = ".".join(marker.parent.relative_to(REPOSITORY).parts)
        assert f'{package}",' in listed
