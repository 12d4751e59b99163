"""The commands and links in the README and the docs."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import ROOT, run_process

pytestmark = pytest.mark.once

PAGES = {path.name: path for path in [*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]}
# The other pages' commands take long, or need what only their readers have.
RUNNABLE = ("README.md", "command-line.md", "frontends.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", RUNNABLE)
def test_the_commands_run(page, tmp_path):
    """`make` and `pip` are what started these tests or what `make test-installs` tries, so here they only rehearse."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    prelude = f"""
        make() {{ command make --directory='{ROOT}' --dry-run "$@" >/dev/null; }}
        pip() {{ [ "$1" = install ]; }}
    """
    options = {"cwd": tmp_path, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "JAX_PLATFORMS": None}
    assert blocks(page, "sh")
    run_process(["bash", "-euo", "pipefail", "-c", "\n".join([prelude, *blocks(page, "sh")])], **options)
    for code in blocks(page, "python"):
        run_process([sys.executable, "-c", code], simulate="gfx906,gfx908", **options)


def test_the_compilers_page_shows_what_the_compiler_writes(tmp_path):
    """Each block follows its file's name in bold. A line of `...` stands for lines that are left out."""
    [command] = blocks("compiler.md", "sh")
    assert blocks("compiler.md", "mlir") == [(ROOT / "examples/distances.mlir").read_text()]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    run_process([sys.executable, "-m", "pjrt_rocm", *command.split()[1:]], cwd=tmp_path)
    written = {path.name: path.read_text() + "\n" for path in (tmp_path / "distances").iterdir()}
    pattern = r"^\*\*`([\w.]+)`\*\*.*?^```\w+\n(.*?)^```"
    shown = dict(re.findall(pattern, PAGES["compiler.md"].read_text(), re.MULTILINE | re.DOTALL))
    assert shown.keys() == written.keys()
    for name, block in shown.items():
        for excerpt in block.split("  ...\n"):
            assert excerpt in written[name]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "code", PAGES[page].read_text(), flags=re.DOTALL)
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = PAGES[page].parent / (target or page)
        assert path.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if name != "README.md" and f"docs/{name}" not in readme] == []
