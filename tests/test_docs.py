import importlib.util
import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY, need

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(REPOSITORY / "docs/generate.py"))["generated"]().items():
        assert (REPOSITORY / name).read_text() == text, "run `make docs`"


def anchors(page):
    """As GitHub makes them of the headings."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_every_package_is_in_the_wheel():
    listed = (REPOSITORY / "pyproject.toml").read_text()
    for marker in [
        *REPOSITORY.glob("ipucli/**/__init__.py"),
        *REPOSITORY.glob("commands/**/__init__.py"),
    ]:
        package = ".".join(marker.parent.relative_to(REPOSITORY).parts)
        assert f'{package}",' in listed


@pytest.mark.slow
def test_the_readmes_commands_work(cli):
    need(importlib.util.find_spec("tensorflow"), "install the host extra")
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    lines = re.findall(r"^ipucli (.*)", "".join(blocks), re.MULTILINE)
    said = {line: cli(*shlex.split(line, comments=True)).stdout for line in lines}
    said = {line.split()[0]: text for line, text in said.items()}
    assert said.keys() == {"plan", "train", "validate", "schedule-plot", "compare", "eval"}
    assert "64 IPUs" in said["plan"]
    assert "ok: preset r50" in said["validate"]
    assert "r50" in said["schedule-plot"]
    (best,) = re.findall(r"Best +([\d.]+)%", said["train"])
    assert float(best) > 97
    assert f"{best}%" in said["compare"]
    assert f"{best} %" in said["eval"]
    assert Path("runs/report/index.html").is_file()


def test_the_readme_shows_real_output(cli):
    shown = re.findall(r"```console\n\$ ipucli ([^\n]*)\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    assert len(shown) >= 2
    for line, output in shown:
        assert cli(*shlex.split(line), status=int("failed:" in output)).stdout == output
