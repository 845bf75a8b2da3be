"""Gradients, patterns, pickles and copies, with NumPy alone."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import sparloom

SPMV = """kernel other() {}
kernel spmv<T>(A: csr<T>[M, K], x: T[K]) -> (y: T[M]) { y[i] = A[i, j] * x[j] }"""
EDGES = "kernel k(A: csr[M, K], w: f64 like A, x: f64[K]) -> (y: f64[M]) { y[i] = w[i, j] * x[j] }"
X = np.array([1.0, 10, 100])
COPIERS = {
    "pickle": lambda each: pickle.loads(pickle.dumps(each)),
    "deep": copy.deepcopy,
    "shallow": copy.copy,
}


def matrix():
    return scipy.sparse.csr_array([[1.0, 0, 2], [0, 0, 0], [0, 3, 0]])


def edges():
    return sparloom.pattern(np.array([2, 0, 0, 2]), np.array([1, 2, 0, 1]), (3, 3))


def test_a_gradient_is_a_kernel():
    gradient = sparloom.compile(SPMV, "spmv").gradient(["x", "A"])
    assert [each.name for each in gradient.parameters] == ["A", "x", "d_y", "d_x", "d_A"]
    d_x, d_a = gradient(A=matrix(), x=X, d_y=np.array([1.0, 5, 2]))
    assert (d_x.tolist(), d_a.tolist()) == ([1, 6, 2], [1, 100, 20])
    with pytest.raises(sparloom.Error, match="with respect to inputs"):
        gradient.gradient([3])


def test_a_pattern_is_in_any_order_and_is_planned_once():
    kernel, a = sparloom.compile(EDGES), edges()
    for scale in range(4):
        assert kernel(A=a, w=np.array([1.0, 2, 1, 2]) * scale, x=X).tolist() == [201 * scale, 0, 30 * scale]
    assert [plan is not None for plan in a._plans.values()] == [True]
    assert kernel(A=a, w=np.ones(4), x=X[::-1]).tolist() == [101, 0, 20]
    assert kernel.plan(A=a)(w=np.ones(4), x=X).tolist() == [101, 0, 20]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((np.zeros(2, int), np.zeros(3, int), (3, 3)), "2 rows for its edges, but 3"),
        (([0], [0], (3, 3)), "'rows' must be an array"),
        ((np.zeros(2, int), np.zeros(2, int), 3), "two integers"),
        ((np.array([5]), np.array([0]), (3, 3)), "5"),
        ((np.zeros(1), np.zeros(1), (3, 3)), "f64"),
    ],
)
def test_a_bad_pattern_is_an_error(arguments, words):
    with pytest.raises(sparloom.Error, match=words):
        sparloom.compile(EDGES)(A=sparloom.pattern(*arguments), w=np.ones(1), x=X)


@pytest.mark.parametrize("way", COPIERS)
def test_a_copy_gives_the_same_results(way, tmp_path):
    path = tmp_path / "spmv.loom"
    path.write_text(SPMV)
    kernel, a = sparloom.load(path, "spmv", deterministic=True), matrix()
    path.unlink()
    plan = kernel.plan(A=a, constant=["A"])
    assert COPIERS[way](kernel)(A=a, x=X).tolist() == [201, 0, 30]
    a.data[:] = 0
    twin = COPIERS[way](plan)
    plan.set_values("A", np.ones(3))
    assert [each(x=X).tolist() for each in (twin, plan, COPIERS[way](plan))] == [
        [201, 0, 30],
        [101, 0, 10],
        [101, 0, 10],
    ]
    assert COPIERS[way](plan).memory_bytes == plan.memory_bytes
    with pytest.raises(sparloom.Error, match="'x'"):
        COPIERS[way](plan)(x=np.ones(4))
    assert sparloom.compile(EDGES)(A=COPIERS[way](edges()), w=np.ones(4), x=X).tolist() == [101, 0, 20]


def test_a_constant_may_be_any_buffer():
    values = np.array([1.0, 2, 1, 2])
    plan = sparloom.compile(EDGES).plan(A=edges(), w=memoryview(values), constant=["w"])
    values[:] = 0
    assert copy.deepcopy(plan)(x=X).tolist() == [201, 0, 30]


def restored(kind, state):
    result = kind.__new__(kind)
    result.__setstate__(state)
    return result


def test_version_1_is_read_and_a_later_one_refused():
    options = {"barriers": "auto", "unchecked": False, "deterministic": False, "threads": 0}
    kernel = {"text": EDGES, "file_name": "k.loom", "name": "k", "types": {}, "edge_lists": ["A"], **options}
    pattern = {"rows": np.array([2, 0]), "columns": np.array([1, 2]), "shape": (3, 3)}
    plan = {
        "kernel": restored(sparloom.Kernel, {"version": 1, **kernel}),
        "matrices": {"A": [2, 3, 3, pattern["rows"], pattern["columns"], None]},
        "others": {"w": np.array([1.0, 2])},
        "sizes": {"M": 3, "K": 3},
        "constant": ["w"],
        "dynamic": [],
    }
    assert restored(sparloom.Plan, {"version": 1, **plan})(x=X).tolist() == [200, 0, 10]
    a = restored(sparloom.Pattern, {"version": 1, **pattern})
    assert plan["kernel"](A=a, w=np.ones(2), x=X).tolist() == [100, 0, 10]
    for kind, state in (sparloom.Kernel, kernel), (sparloom.Plan, plan), (sparloom.Pattern, pattern):
        with pytest.raises(sparloom.Error, match="format 2"):
            restored(kind, {"version": 2, **state})
