"""Exports a kernel, builds it with nvcc, and calls it with the parameters that its header declares."""

import ctypes
import enum
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pytest
from command import sparloom

NVCC = ["nvcc", "-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror,-fPIC"]
SCALARS = {
    "long long": ctypes.c_longlong,
    "int": ctypes.c_int,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")


class Status(enum.IntEnum):
    OK = 0
    BAD_SIZE = 1
    BAD_POINTER = 2
    SMALL_WORKSPACE = 3
    WRONG_GPU = 4
    BAD_DATA = 5
    CUDA_ERROR = 6


class Exported:
    def __init__(self, words: list[str], nvcc_words: list[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            source, header = sparloom("export", *words, "-o", folder).split()
            self.name = Path(source).stem
            self.header = Path(header).read_text()
            library = f"{folder}/{self.name}.so"
            subprocess.run([*NVCC, "-shared", source, *nvcc_words, "-o", library], check=True)
            self.library = ctypes.CDLL(library)

    def parameters(self, function: str) -> dict[str, Any]:
        """The ctypes type of each."""
        code = re.sub(r"//.*", "", self.header)
        declarations = re.findall(rf"{self.name}_{function}\((.*?)\)", code, re.DOTALL)[0].split(",")
        pairs = (declaration.strip().rsplit(" ", 1) for declaration in declarations)
        return {name: ctypes.c_void_p if kind.endswith("*") else SCALARS[kind] for kind, name in pairs}

    def call(self, function: str, **values: Any) -> Status:
        values = {"stream": None} | values
        arguments = [kind(values[name]) for name, kind in self.parameters(function).items()]
        return Status(self.library[f"{self.name}_{function}"](*arguments))

    def workspace_bytes(self, **values: Any) -> int:
        size = ctypes.c_size_t()
        status = self.call("workspace_bytes", **values | {"workspace_bytes": ctypes.addressof(size)})
        assert status == Status.OK, self.error()
        return size.value

    def error(self) -> str:
        function = self.library[f"{self.name}_error"]
        function.restype = ctypes.c_char_p
        return str(function().decode())
