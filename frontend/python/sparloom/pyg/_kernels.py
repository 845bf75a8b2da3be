"""The layers' kernels. A row of A is a target, T is the type of the gathered features, and S the result's.

Those that torch.compile may meet are made on import, since it can only look one up.
Code is generated at a kernel's first call.
"""

import functools
from itertools import product
from typing import NamedTuple

from .._kernel import Kernel, compile
from ._edge_kernel import EdgeKernel, over_edges
from ._linear_maps import LINEAR_REDUCTIONS

_BOTH = (False, True)

# Only an entry on the diagonal may not count, so no other loads its flag.
_COUNTS = "i != j or counts[i, j]"


def _compiled(
    name: str, parameters: list[str], outputs: list[str], statements: list[str], types: str
) -> Kernel:
    lines = [
        "fn leaky(x, slope) = select(x > 0, x, slope * x)",
        f"kernel {name}<{types}>({', '.join(parameters)}) -> ({', '.join(outputs)}) {{",
        *(f"  {statement}" for statement in statements),
        "}",
    ]
    return compile("\n".join(lines))


def _kernel(
    name: str, parameters: list[str], outputs: list[str], statements: list[str], types: str = "T, S"
) -> EdgeKernel:
    return over_edges(_compiled(name, parameters, outputs, statements, types))


def _plus_neighbours(
    name: str,
    parameters: list[str],
    own: list[str],
    reduction: str,
    types: str = "T, S",
    term: str = "X[j, f]",
) -> EdgeKernel:
    start = "Y[i, f] = " + "".join(f"{term} + " for term in own)
    statements = [f"{start}{reduction}({term} for j in A[i, :], empty = 0)"]
    if reduction == "mean":
        # With the shares stored, the gradient divides nothing and groups the entries only by column.
        statements = [
            "temp share: S[M]",
            "share[i] = 1 / S(max(sum(1 for j in A[i, :]), 1))",
            f"{start}sum(share[i] * {term} for j in A[i, :])",
        ]
    return _kernel(f"{name}_{reduction}", parameters, ["Y: S[M, F]"], statements, types)


def _aggregate(reduction: str) -> EdgeKernel:
    return _plus_neighbours("aggregate", ["A: coo[M, K]", "X: S[K, F]"], [], reduction, types="S")


def _aggregate_with_bias(reduction: str) -> EdgeKernel:
    return _plus_neighbours("aggregate", ["A: coo[M, K]", "X: T[K, F]", "bias: S[F]"], ["bias[f]"], reduction)


def _gin(reduction: str, has_bias: bool) -> EdgeKernel:
    parameters = ["A: coo[M, M]", "X: T[M, F]", "eps: S[1]"] + ["bias: S[F]"] * has_bias
    return _plus_neighbours("gin", parameters, ["bias[f]"] * has_bias + ["(1 + eps[0]) * X[i, f]"], reduction)


class Form(NamedTuple):
    """Of pooling on one set of vertices. A paired X holds what a vertex sends, and then what it keeps."""

    reduction: str
    has_eps: bool
    is_paired: bool
    has_bias: bool

    def parameters(self) -> list[str]:
        x = "X: S[M, 2, F]" if self.is_paired else "X: S[M, F]"
        return [x] + ["eps: S[1]"] * self.has_eps + ["bias: S[F]"] * self.has_bias

    def own_terms(self) -> list[str]:
        kept = ["X[i, 1, f]"] * self.is_paired + ["(1 + eps[0]) * X[i, f]"] * self.has_eps
        return ["bias[f]"] * self.has_bias + kept

    def sent_by(self, vertex: str) -> str:
        return f"X[{vertex}, 0, f]" if self.is_paired else f"X[{vertex}, f]"


def _paired(reduction: str, has_bias: bool) -> EdgeKernel:
    form = Form(reduction, False, True, has_bias)
    parameters = ["A: coo[M, M]", *form.parameters()]
    return _plus_neighbours("paired", parameters, form.own_terms(), reduction, "S", form.sent_by("j"))


def pooling(form: Form) -> EdgeKernel:
    if form.is_paired or form.has_eps:
        return (PAIRED if form.is_paired else GIN)[form.reduction, form.has_bias]
    return AGGREGATE[form.reduction]


@functools.cache
def scatter(form: Form, targets_first: bool) -> Kernel:
    """The same sum or mean, over an edge_index as a dense tensor."""
    first, second = "edge_index[0, e]", "edge_index[1, e]"
    target, source = (first, second) if targets_first else (second, first)
    statements, term = [], form.sent_by(source)
    if form.reduction == "mean":
        term = f"share[{target}] * {term}"
        statements += [
            "temp degree: i32[M]",
            f"degree[{target}] += 1",
            "temp share: S[M]",
            "share[i] = 1 / S(max(degree[i], 1))",
        ]
    statements += [f"Y[i, f] = {' + '.join(form.own_terms()) or 0}", f"Y[{target}, f] += {term}"]
    return _compiled(
        "scatter", ["edge_index: I[2, E]", *form.parameters()], ["Y: S[M, F]"], statements, "I, S"
    )


def _gcn(weights: list[str], weight: str) -> EdgeKernel:
    statements = [
        f"let w[i, j] = {weight}",
        "let degree[i] = sum(w[i, j] for j in A[i, :])",
        "temp scale: S[M]",
        "scale[i] = select(degree[i] == 0, 0, rsqrt(degree[i]))",
        "Y[i, f] = bias[f] + sum(scale[i] * w[i, j] * scale[j] * X[j, f] for j in A[i, :])",
    ]
    return _kernel("gcn", ["A: coo[M, M]", *weights, "X: T[M, F]", "bias: S[F]"], ["Y: S[M, F]"], statements)


def _attention(
    name: str,
    parameters: list[str],
    scoring: list[str],
    looped: bool,
    dropout: bool,
    sums_edges: bool = False,
    sources: str = "K",
    has_bias: bool = True,
) -> EdgeKernel:
    """A softmax of `raw`, which `scoring` defines, over each row; then the sum of X with those weights."""
    parameters = [f"A: coo[M, {sources}]", f"X: T[{sources}, H, C]", *parameters] + [
        "bias: S[H, C]"
    ] * has_bias
    score, share = "raw[i, j, h]", "weight[i, j, h] / total[i, h]"
    if looped:
        # As a term and not a filter, it leaves the gathers unconditional.
        parameters.append("counts: bool like A")
        score += f" + select({_COUNTS}, S(0), -inf)"
    if dropout:
        parameters += ["kept: bool[H] like A", "boost: S"]
        share += " * select(kept[i, j, h], boost, 0)"
    outputs = ["Y: S[M, H, C]"]
    statements = [
        *scoring,
        f"let score[i, j, h] = {score}",
        "let peak[i, h] = max(score[i, j, h] for j in A[i, :])",
        "let weight[i, j, h] = exp(score[i, j, h] - peak[i, h])",
        "let total[i, h] = sum(weight[i, j, h] for j in A[i, :])",
        f"let share[i, j, h] = {share}",
        f"Y[i, h, c] = {'bias[h, c] + ' * has_bias}sum(share[i, j, h] * X[j, h, c] for j in A[i, :])",
    ]
    if sums_edges:
        outputs.append("Z: S[M, H, D]")
        statements.append("Z[i, h, d] = sum(share[i, j, h] * edge[i, j, d] for j in A[i, :])")
    return _kernel(name, parameters, outputs, statements)


def _gat(has_own_targets: bool, has_edges: bool, looped: bool, dropout: bool) -> EdgeKernel:
    """Where the sources are the targets too, X gets both its gradients in one pass."""
    parameters = ["to_target: S[H, C]", "to_source: S[H, C]", "slope: S"]
    parameters += ["R: T[M, H, C]"] * has_own_targets + ["edge: S[H] like A"] * has_edges
    targets, sources = ("R", "K") if has_own_targets else ("X", "M")
    scoring = [
        "temp left: S[M, H]",
        f"temp right: S[{sources}, H]",
        f"left[i, h] = {targets}[i, h, c] * to_target[h, c]",
        "right[i, h] = X[i, h, c] * to_source[h, c]",
        f"let raw[i, j, h] = leaky(left[i, h] + right[j, h]{' + edge[i, j, h]' * has_edges}, slope)",
    ]
    return _attention("gat", parameters, scoring, looped, dropout, sources=sources)


def _gatv2(has_edges: bool, looped: bool, dropout: bool) -> EdgeKernel:
    parameters = ["R: T[M, H, C]", "att: S[H, C]", "slope: S"] + ["edge: T[H, C] like A"] * has_edges
    both = "X[j, h, c] + R[i, h, c]" + " + edge[i, j, h, c]" * has_edges
    scoring = [f"let raw[i, j, h] = sum(att[h, c] * leaky({both}, slope) for c)"]
    return _attention("gatv2", parameters, scoring, looped, dropout)


def _transformer(has_edges: bool, dropout: bool) -> EdgeKernel:
    """The edges' features are not projected. The caller projects the queries to meet them, and then Z."""
    parameters = ["query: S[M, H, C]", "key: T[K, H, C]"]
    parameters += ["edge_query: S[M, H, D]", "edge: S[D] like A"] * has_edges
    dot = "sum(query[i, h, c] * key[j, h, c] for c)"
    dot += " + sum(edge_query[i, h, d] * edge[i, j, d] for d)" * has_edges
    scoring = [f"let raw[i, j, h] = ({dot}) * rsqrt(S(C))"]
    return _attention(
        "transformer", parameters, scoring, False, dropout, sums_edges=has_edges, has_bias=False
    )


_REDUCTIONS = ("sum", "mean", "max", "min")
AGGREGATE = {reduction: _aggregate(reduction) for reduction in _REDUCTIONS}
AGGREGATE_WITH_BIAS = {reduction: _aggregate_with_bias(reduction) for reduction in LINEAR_REDUCTIONS}
WEIGHTED_SUM = _kernel(
    "weighted_sum",
    ["A: coo[M, K]", "weight: S like A", "X: T[K, F]", "bias: S[F]"],
    ["Y: S[M, F]"],
    ["Y[i, f] = bias[f] + sum(weight[i, j] * X[j, f] for j in A[i, :])"],
)
GCN = _gcn([], "S(1)")
LOOPED_GCN = _gcn(["counts: bool like A"], f"select({_COUNTS}, S(1), 0)")
WEIGHTED_GCN = _gcn(["weight: S like A"], "weight[i, j]")
# By their makers' arguments.
GIN = {
    options: _gin(*options)
    for options in [*product(_REDUCTIONS, [False]), *product(LINEAR_REDUCTIONS, [True])]
}
PAIRED = {options: _paired(*options) for options in product(LINEAR_REDUCTIONS, _BOTH)}
GAT = {options: _gat(*options) for options in product(_BOTH, _BOTH, _BOTH, _BOTH)}
GATV2 = {options: _gatv2(*options) for options in product(_BOTH, _BOTH, _BOTH)}
TRANSFORMER = {options: _transformer(*options) for options in product(_BOTH, _BOTH)}
