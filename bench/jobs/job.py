"""What a job is: a kernel and its inputs, beside what a PyTorch user would run for the same result."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], Any]
Peers = dict[str, Call]
# Takes a size at full scale, and gives the size to use.
Scale = Callable[[int], int]

COMPILED = "torch.compile"
BY_HAND = "Triton by hand"
BF16_TOLERANCE = 2e-2


@dataclasses.dataclass
class Job:
    text: str
    inputs: dict[str, Any]
    # The first is also the reference. Each gives the kernel's first outputs, or else its `updated` inputs.
    peers: Peers
    # The plan's constants. None where the structure changes on every call, so that there is no plan.
    constant: tuple[str, ...] | None
    # On the norm of the error, relative to the result's.
    tolerance: float = 1e-4
    updated: tuple[str, ...] = ()


Maker = Callable[[Scale], Job]
GROUPS: dict[str, dict[str, Maker]] = {}
# For the jobs that are also raced in training: the inputs whose gradients a step takes.
LEARNED: dict[Maker, tuple[str, ...]] = {}


def job(make: Maker) -> Maker:
    """Lists a job in the group that is named after its module."""
    GROUPS.setdefault(make.__module__, {})[make.__name__] = make
    return make


def learns(*inputs: str) -> Callable[[Maker], Maker]:
    """Enters a job with one output in the training race. Its peers must use these very tensors."""

    def enter(make: Maker) -> Maker:
        LEARNED[make] = inputs
        return make

    return enter


def compiled_on_first_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Loading PyTorch's compiler takes seconds, which a run without it should not pay."""
    compiled = functools.cache(lambda: torch.compile(function, dynamic=False))
    return lambda *arguments: compiled()(*arguments)


def pytorch(function: Callable[..., Any], *arguments: Tensor, updates: int = 0) -> Peers:
    """The function, eager and compiled. Each has its own copy of the first `updates` arguments."""

    def bound(callee: Callable[..., Any]) -> Call:
        copies = [tensor.clone() for tensor in arguments[:updates]]
        return functools.partial(callee, *copies, *arguments[updates:])

    return {"eager": bound(function), COMPILED: bound(compiled_on_first_call(function))}


def by_hand(name: str, *arguments: Tensor) -> Peers:
    """A peer from by_triton.py, if the arguments are on a GPU."""
    if not arguments[0].is_cuda:
        return {}
    return {BY_HAND: lambda: getattr(importlib.import_module("by_triton"), name)(*arguments)}
