"""Uses the installed package from outside the checkout, after moving it."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = Path(os.environ["SPARLOOM_BUILD_DIR"])
COMPILER = os.environ.get("CXX", "c++")
PRINTED = "201 402 0 0 30 60 and an error is caught\n"


def output_of(*command: str | Path, **environment: str) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_find_package(prefix: Path, tmp_path: Path) -> None:
    output_of("cmake", "-S", HERE, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    assert output_of(tmp_path / "spmm") == PRINTED


def test_pkg_config(prefix: Path, tmp_path: Path) -> None:
    folder = next(prefix.rglob("sparloom.pc")).parent
    flags = shlex.split(
        output_of("pkg-config", "--cflags", "--libs", "sparloom", PKG_CONFIG_PATH=str(folder))
    )
    own_flags = shlex.split(os.environ.get("CXXFLAGS", ""))
    output_of(COMPILER, "-std=c++20", *own_flags, HERE / "spmm.cpp", *flags, "-o", tmp_path / "spmm")
    assert output_of(tmp_path / "spmm", LD_LIBRARY_PATH=str(folder.parent)) == PRINTED


def test_the_command_finds_the_installed_library(prefix: Path) -> None:
    assert output_of(prefix / "bin/sparloom", "--version").startswith("sparloom ")
    assert str(prefix) in output_of("ldd", prefix / "bin/sparloom")


def test_only_the_public_api_is_exported(prefix: Path) -> None:
    library = next(prefix.rglob("libsparloom.so"))
    symbols = output_of("nm", "--dynamic", "--defined-only", "--demangle", "-j", library).splitlines()
    public = re.compile(
        r"((typeinfo( name)?|vtable) for )?sparloom(_|::(tools::|dsl::|detail::|(?![a-z]+::)))"
    )
    assert any(symbol.startswith("sparloom::compile(") for symbol in symbols)
    assert [symbol for symbol in symbols if not public.match(symbol)] == []
