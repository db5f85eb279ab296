import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import pytest

from grenander.workflow.arguments import build_parser

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.S)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in blocks(page, "python"):
        exec(example, {})
    printed = capsys.readouterr().out
    assert printed
    assert "NOT converge" not in printed


def test_the_commands_are_understood():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("grenander ")
    ]
    assert len({build_parser().parse_args(one).command for one in commands}) > 5


def test_links_lead_somewhere():
    for path in PAGES.values():
        for link, anchor in re.findall(
            r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text(encoding="utf-8")
        ):
            target = path.parent / link if link else path
            assert target.exists(), link
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
                ]


def test_the_equations_name_code_that_exists():
    names = re.findall(
        r"`((?:models|inference)\.[\w.]+)`", PAGES["equations.md"].read_text(encoding="utf-8")
    )
    assert len([pkgutil.resolve_name(f"grenander.{one}") for one in names]) > 30


def test_the_reference_is_that_of_the_docstrings():
    script = runpy.run_path(ROOT / "docs" / "make_api.py")
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run docs/make_api.py"
