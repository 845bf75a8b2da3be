"""A checked kernel, in the form that tools::checked_tree gives."""

import json
from collections.abc import Iterator
from typing import Any, NoReturn

from .. import _native
from .._kernel import Kernel

Node = dict[str, Any]


def name_of(identity: str) -> str:
    return identity.partition("#")[0]


def variable_of(node: Node) -> str | None:
    """The variable that the expression is, if it is no more than one."""
    return node["id"] if node["kind"] == "variable" else None


def nodes_in(tree: Any) -> Iterator[Node]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


class Tree:
    def __init__(self, kernel: Kernel) -> None:
        self.root: Node = json.loads(kernel._program.checked_tree(kernel._types))
        self._kernel = kernel
        if "refusal" in self.root:
            self.refuse(self.root, self.root["refusal"])
        self.parameters: list[Node] = self.root["parameters"]

    def refuse(self, node: Node, reason: str) -> NoReturn:
        line, column = node["at"]
        failure = _native.Error(
            f"{self._kernel._recipe['file_name']}:{line}:{column}: error: "
            f"'{self._kernel.name}' cannot be split by rows: {reason}"
        )
        failure.kind = "kernel"
        raise failure
