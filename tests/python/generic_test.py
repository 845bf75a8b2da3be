"""Choosing a kernel of a text, and its types."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparloom

TEXT = """
kernel gather<T, I>(x: T[N], at: I[M]) -> (y: T[M]) { y[i] = x[at[i]] }
kernel sums<T, Wide>(A: csr<T>[M, K]) -> (y: Wide[M]) { y[i] = Wide(A[i, j]) }
"""


def test_a_name_chooses_the_kernel(tmp_path: Path) -> None:
    (tmp_path / "two.loom").write_text(TEXT)
    assert sparloom.load(tmp_path / "two.loom", name="sums").name == "sums"
    with pytest.raises(sparloom.Error, match="name one: gather, sums"):
        sparloom.compile(TEXT)


def test_outputs_have_the_types_of_the_inputs() -> None:
    gather = sparloom.compile(TEXT, name="gather")
    assert [each.type for each in gather.parameters] == ["T", "I", "T"]
    for element, index in ((np.float64, np.int32), (np.float16, np.int64), (np.uint32, np.uint8)):
        x, at = element([3, 5]), index([1, 1, 0])
        for y in (gather(x=x, at=at), gather.plan(x=x, at=at)(x=x, at=at)):
            assert (y.dtype, y.tolist()) == (element, [5, 5, 3])


def test_a_type_that_no_input_fixes() -> None:
    matrix = sp.csr_array(np.int8([[100, 100]]))
    assert sparloom.compile(TEXT, name="sums")(A=matrix).dtype == np.float32
    assert sparloom.compile(TEXT, name="sums")(A=matrix, y=np.zeros(1, np.int16)).tolist() == [200]
    assert sparloom.compile(TEXT, name="sums", types={"Wide": "i64"})(A=matrix).dtype == np.int64


@pytest.mark.parametrize(
    ("types", "words"),
    [
        ({"T": "real"}, "'real' is not an element type"),
        ({"U": "f32"}, "not a type parameter"),
        ({"T": np.int8}, "must name"),
    ],
)
def test_wrong_types_are_refused(types: dict[str, str], words: str) -> None:
    with pytest.raises(sparloom.Error, match=words):
        sparloom.compile(TEXT, name="gather", types=types)
