"""Checks the README and docs/ against the code.

Shell commands are parsed and not run, as most need a download: test_cli*.py run those of `sateen`.
distributed.md runs on one rank here, and its whole program on two in test_torch_distributed.py.
"""

import inspect
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
import torch
import torch.distributed as dist

import sateen as st
import sateen.torch
from manual import PAGES, ROOT, Page
from sateen.bench._suites import suite_names
from sateen.cli import _parser

COOKBOOK = Page(ROOT / "docs" / "epilogues.md")
DISTRIBUTED = Page(ROOT / "docs" / "distributed.md")
SETUP, *RECIPES = COOKBOOK.blocks("python")


def pages_with(language, but=()):
    pages = [page for page in PAGES if page.blocks(language) and page not in but]
    return pytest.mark.parametrize("page", pages, ids=str)


@pages_with("python", but=(COOKBOOK, DISTRIBUTED))
@pytest.mark.filterwarnings("error:Sateen leaves this model to PyTorch")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    torch.compiler.reset()
    page.run(page.blocks("python"))


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.heading)
def test_recipe(device, recipe):
    assert "check(" in recipe.code
    with torch.device(device):
        COOKBOOK.run([SETUP, recipe])


def test_distributed_examples_run(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        DISTRIBUTED.run(DISTRIBUTED.blocks("python"))
    finally:
        dist.destroy_process_group()


def test_cpp_examples_compile():
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("no C++ compiler")
    source = "#include <sateen/sateen.h>\nusing namespace sateen;\n" + "".join(
        f'#line {block.line} "{page}"\n{block.code}'
        for page in PAGES
        for block in page.blocks("cpp")
    )
    flags = ["-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    command = [compiler, *flags, "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pages_with("text")
def test_signatures_are_the_real_ones(page):
    text = "".join(block.code for block in page.blocks("text"))
    for name, written in re.findall(r"^(?:st|sateen)\.([\w.]+)\(([^)]*)\)$", text, re.MULTILINE):
        real = inspect.signature(pkgutil.resolve_name(f"sateen:{name}"))
        bare = [each.replace(annotation=each.empty) for each in real.parameters.values()]
        assert inspect.signature(eval(f"(lambda {written}: None)")) == inspect.Signature(bare), name


def test_every_public_name_is_mentioned():
    code = " ".join(re.findall(r"`[^`\n]+`", "".join(page.prose() for page in PAGES)))
    public = {*st.__all__, *st.sparse.__all__, *sateen.torch.__all__}
    assert not public - set(re.findall(r"\w+", code))


def check_command(program, *arguments):
    if program == "sateen":
        suites = getattr(_parser().parse_args(arguments), "suites", ())
        assert {*suites} <= {*suite_names("cpu"), *suite_names("cuda")}
    elif program == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        for extras in re.findall(r"\[(.*?)\]", " ".join(arguments)):
            assert {*extras.split(",")} <= project["optional-dependencies"].keys()
    for word in (program, *arguments):
        if word.startswith(("benchmarks/", "examples/", "scripts/", "tests/")):
            assert (ROOT / word).exists()


@pages_with("sh")
def test_shell_commands_are_valid(page):
    for block in page.blocks("sh"):
        for line in block.code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                check_command(*words)


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_and_source_paths_resolve(page):
    for link in page.links():
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link
    for path in re.findall(r"`((?:include|python|scripts|src|tests)/[\w./-]+)`", page.prose()):
        assert (ROOT / path).exists(), path
