import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/anatomy.md",
        "docs/cutsets.md",
        "docs/measurements.md",
        "docs/templates.md",
    ],
)
def test_the_python_examples_run(page, capsys):
    for example in re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S
    ):
        exec(example, {})
    printed = capsys.readouterr().out
    assert printed
    assert "NOT converge" not in printed
