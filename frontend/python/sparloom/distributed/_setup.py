"""What the calls of one kernel on one matrix share, while their shapes are the same."""

from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _sparse
from .._plan import Plan
from ._parts import Part

if TYPE_CHECKING:
    from ._local import LocalKernel
    from ._matrix import Matrix

_MOST_SETUPS = 64


class Setup(NamedTuple):
    output_shapes: list[list[int]]
    # Of the parts that have rows. Each is made at its first use, so training makes only those that it runs.
    plans: dict[Part, Plan]


def setup_for(
    local: "LocalKernel", matrix: "Matrix", tensors: dict[str, Any], numbers: dict[str, Any]
) -> Setup:
    sizes = {name: number for name, number in numbers.items() if name in local.other_sizes}
    key, setups = (local, *(each.shape for each in tensors.values()), *sorted(sizes.items())), matrix._setups
    if key not in setups:
        held, (inner, outer, _) = matrix._held, matrix._parts(local.is_additive)
        whole = _sparse.Matrix(
            _sparse.COO, len(held.own_rows), len(held.own_columns), None, held.columns, None
        )
        inputs = {each.name: tensors[each.source] for each in local.inputs}
        outputs = local.kernel._describe_outputs({local.matrix: whole, **inputs, **numbers})
        plans = {
            part: Plan._made_later(local.kernel, {local.matrix: part.matrix}, sizes)
            for part in (inner, outer)
            if part.matrix.rows
        }
        setups[key] = Setup([shape for _, shape in outputs], plans)
    setups.move_to_end(key)
    if len(setups) > _MOST_SETUPS:
        setups.popitem(last=False)
    return setups[key]
