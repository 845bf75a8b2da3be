"""A kernel that every rank calls with its own rows."""

from typing import Any

from .. import _kernel, _runners
from .._pytorch import not_compiled
from .._reports import error, refusal
from ._call import Call
from ._local import LocalKernel
from ._matrix import Matrix


class Kernel:
    """Refuses a kernel that cannot be split by rows, with the reason.

    The gradient of an input that every rank has whole is summed over the ranks, unless `sum_gradients` is
    off, as it must be if DistributedDataParallel reduces it.
    """

    __module__ = "sparloom.distributed"

    def __init__(self, kernel: _kernel.Kernel, *, sum_gradients: bool = True) -> None:
        if not isinstance(kernel, _kernel.Kernel):
            raise error(
                "argument",
                f"expected what sparloom.compile or sparloom.load gives, not a {type(kernel).__name__}",
            )
        self._kernel, self._sums_gradients = kernel, bool(sum_gradients)
        self._locals = {kernel: LocalKernel(kernel)}  # for each choice of types
        self._matrix_name = self._locals[kernel].matrix

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": _runners.FORMAT_VERSION,
            "kernel": self._kernel,
            "sum_gradients": self._sums_gradients,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Kernel.__init__(self, **_runners.checked_state(state, "distributed kernel"))

    @not_compiled
    def __call__(self, /, **arguments: Any) -> Any:
        """A collective. Gives this rank's rows of the output, a tuple of several, or None."""
        matrix = arguments.get(self._matrix_name)
        if not isinstance(matrix, Matrix):
            raise refusal(self._matrix_name, "must be what sparloom.distributed.split gives")
        with matrix._ranks.before_agreement():
            local = self._local_for({**arguments, self._matrix_name: matrix.values})
            numbers = local.numbers_among(matrix, arguments)
            tensors = local.tensors_among(matrix, arguments)
            # The backward pass must not be given what is written afterwards.
            inputs = {name: each.clone() if name in local.inouts else each for name, each in tensors.items()}
            call = Call(local, matrix, inputs, numbers, self._sums_gradients)
        results = call.run(inputs)
        outputs = {each.source: result for each, result in zip(local.outputs, results, strict=True)}
        for name in local.inouts:
            tensors[name].copy_(outputs[name])
        return self._kernel._signature.result(outputs)

    def _local_for(self, arguments: dict[str, Any]) -> LocalKernel:
        typed = self._kernel._typed_for(arguments)
        if typed not in self._locals:
            self._locals[typed] = LocalKernel(typed)
        return self._locals[typed]
