import importlib.util
import re
import runpy
import shlex

import pytest

from tests.helpers import REPOSITORY, need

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


def test_the_readmes_commands_work(cli):
    need(importlib.util.find_spec("tensorflow"), "install the host extra")
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    lines = re.findall(r"^ipucli (.*)", "".join(blocks), re.MULTILINE)
    assert len(lines) >= 6
    for line in lines:
        assert cli(*shlex.split(line, comments=True)).stdout


def test_the_readme_shows_real_output(cli):
    shown = re.findall(r"```console\n\$ ipucli ([^\n]*)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    assert len(shown) >= 2
    for line, output in shown:
        assert cli(*shlex.split(line), status=int("failed:" in output)).stdout == output
