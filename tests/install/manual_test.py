"""Follows the manual, with the installed package.

A block that starts with a file's name in a comment is saved as that file. A `python` block is run. In a
`console` block each `$` line is run, and must print the lines after it, in which `...` stands for any text.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//|/\*) (\w+\.\w+)(?: \*/)?\n")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.check_output(["cmake", "--install", os.environ["SPARLOOM_BUILD_DIR"], "--prefix", prefix])
    library = next(prefix.rglob("libsparloom.so")).parent
    for name, language in {"c++": "c++", "cc": "c"}.items():
        compiler = (
            f"{shutil.which(os.environ.get('CXX', 'c++'))} {os.environ.get('CXXFLAGS', '')} -x {language}"
        )
        (prefix / "bin" / name).write_text(f'#!/bin/sh\nexec {compiler} "$@"\n')
        (prefix / "bin" / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{prefix / 'bin'}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(library / "pkgconfig"),
        "LD_LIBRARY_PATH": f"{library}:{os.environ.get('LD_LIBRARY_PATH', '')}",
    }


def check_console(text, **where):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
        done = subprocess.run(command, shell=True, text=True, capture_output=True, check=False, **where)
        printed = done.stdout + done.stderr
        assert (done.returncode != 0) == ("error:" in expected), printed
        assert doctest.OutputChecker().check_output(expected, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/tutorial.md",
        "docs/embedding.md",
        "docs/export.md",
        "docs/gradients.md",
        "docs/python.md",
    ],
)
def test_the_code_on_a_page(page, environment, tmp_path):
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert {"console", "python"} & {language for language, _ in blocks}
    for language, text in blocks:
        if name := FILE_NAME.match(text):
            (tmp_path / name[1]).write_text(text)
        elif language == "console":
            check_console(text, cwd=tmp_path, env=environment)
        elif language == "python":
            if "sparloom" in text and not find_spec("sparloom"):
                pytest.skip("this build has no Python package")
            subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_a_page(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
