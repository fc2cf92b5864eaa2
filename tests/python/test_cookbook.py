"""Runs the recipes of docs/epilogues.md, each of which checks its own result."""

import re
from pathlib import Path

import pytest
import torch

PAGE = Path(__file__).parents[2] / "docs" / "epilogues.md"


def read_code():
    """The page's Python code, by the heading that it stands under."""
    _, *pieces = re.split(r"^#{2,} (.*)\n", PAGE.read_text(), flags=re.MULTILINE)
    blocks = (re.findall(r"```python\n(.*?)```", text, re.DOTALL) for text in pieces[1::2])
    return {title: "".join(code) for title, code in zip(pieces[::2], blocks, strict=True) if code}


RECIPES = read_code()
SETUP = RECIPES.pop("Cookbook")


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(device, title):
    assert "check(" in RECIPES[title]
    with torch.device(device):
        exec(compile(SETUP + RECIPES[title], f"{PAGE.name}, {title}", "exec"), {})
