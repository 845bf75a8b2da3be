from pathlib import Path

import numpy as np
import pytest
import scipy.io
from command import MATRIX


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Each test starts in a folder with a matrix, a vector and no cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SPARLOOM_CACHE_DIR", str(tmp_path / "cache"))
    scipy.io.mmwrite("m.mtx", MATRIX)
    np.save("x.npy", [1.0, 10, 100])
