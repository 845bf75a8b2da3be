"""Writes the kernel that one rank runs on some of its rows, or says why there is none.

    kernel f(A: csr[V, V], X: f32[V]) -> (Y: f32[V]) { Y[i] = sum(X[j] - X[i] for j in A[i, :] if j < i) }

becomes

    kernel f(A: csr[rows, columns], X_by_column: f32[columns], X: f32[rows], V: i64,
             column_ids: i64[columns], row_ids: i64[rows]) -> (Y: f32[rows]) {
      for i in 0..rows { Y[i] = sum(X_by_column[j] - X[i] for j in A[i, :] if column_ids[j] < row_ids[i]) }
    }

Rows are independent if each reads and writes only its own part of what the kernel writes. Any node that is
not known here is refused, so an addition to the language cannot give a wrong answer.
"""

import enum
import itertools
import math
from typing import NamedTuple, NoReturn

import numpy

from .._library import DTYPES
from ._tree import Node, Tree, name_of, nodes_in, variable_of

MATRIX_FORMATS = ("csr", "csc", "coo")
_INFINITIES = {math.inf: "1.0 / 0.0", -math.inf: "-1.0 / 0.0"}  # The kernel may have its own `inf`.
_UNKNOWN = "this construct is not supported across ranks"
_LIMITS = {element: numpy.iinfo(name) for element, name in DTYPES.items() if "int" in name}


class Share(enum.Enum):
    """What a rank's kernel is given of a tensor."""

    ROWS = enum.auto()
    COLUMNS = enum.auto()
    ENTRIES = enum.auto()
    WHOLE = enum.auto()


class Operand(NamedTuple):
    name: str  # in the rank's kernel
    source: str  # in the user's
    share: Share
    axis: int
    type: str
    rank: int  # its number of axes


def _may_wrap(cast: Node) -> bool:
    source, target = _LIMITS.get(cast["operands"][0]["type"]), _LIMITS.get(cast["type"])
    return bool(source and target and (source.min < target.min or source.max > target.max))


class Writer:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.matrix = self._only_matrix()
        self._height, self._width = (str(variable_of(extent)) for extent in self.matrix["shape"])
        self._tensors = {each["id"]: each for each in tree.parameters if each["kind"] != "scalar"}
        self._names = {each: name_of(each) for each in tree.root["sizes"]}
        self._names |= {each["id"]: name_of(each["id"]) for each in tree.parameters}
        self._taken = set(self._names.values())
        self._rows, self._columns = self._fresh("rows"), self._fresh("columns")
        self._row: str | None = None  # the variable of the loop over rows that is being written
        self._walkers: set[str] = set()  # the variables that run over a row's columns
        self._private: set[str] = set()  # the locals of one row
        self._declared: dict[tuple[str, Share], tuple[Operand, str]] = {}
        self.outputs: list[Operand] = []
        self.ids: dict[Share, str] = {}  # the inputs that hold each row's and column's number in the whole
        self.text = self._kernel()
        self.inputs = [operand for operand, _ in self._declared.values()]

    def _fresh(self, hint: str) -> str:
        candidates = itertools.chain([hint], (f"{hint}_{number}" for number in itertools.count(2)))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def _named(self, identity: str) -> str:
        self._names[identity] = self._fresh(name_of(identity))
        return self._names[identity]

    # ---- Declarations

    def _only_matrix(self) -> Node:
        for each in self._tree.parameters:
            name, kind = name_of(each["id"]), each["kind"]
            is_matrix = kind in MATRIX_FORMATS and len(each["shape"]) == 2 and each["role"] != "output"
            if not is_matrix and kind not in ("scalar", "dense", "like"):
                self._tree.refuse(
                    each, f"'{name}' is neither dense, nor a csr, csc or coo input of two axes, nor like one"
                )
        matrices = [each for each in self._tree.parameters if each["kind"] in MATRIX_FORMATS]
        if len(matrices) != 1:
            place = matrices[1] if matrices else self._tree.root
            self._tree.refuse(place, f"it must have one sparse matrix, and it has {len(matrices)}")
        if not all(map(variable_of, matrices[0]["shape"])):
            self._tree.refuse(matrices[0], "each extent of the matrix must be a size alone, as in [M, K]")
        return matrices[0]

    def _split_axis(self, tensor: Node) -> int | None:
        """The axis of a dense tensor that is as long as the matrix is high or wide."""
        shape, sizes = tensor["shape"], (self._height, self._width)
        axes = [
            at for at, extent in enumerate(shape) if any(variable_of(n) in sizes for n in nodes_in(extent))
        ]
        allowed = [0, 1] if self._has_entries(tensor) else axes[:1]
        if axes != allowed or not all(variable_of(shape[at]) for at in axes):
            self._tree.refuse(
                tensor,
                f"'{name_of(tensor['id'])}' may have the matrix's sizes in one axis only, and there alone",
            )
        return axes[0] if axes else None

    @staticmethod
    def _has_entries(tensor: Node) -> bool:
        return tensor["kind"] in ("like", *MATRIX_FORMATS)

    def _natural_share(self, tensor: Node) -> Share:
        axis = self._split_axis(tensor)
        if axis is None:
            return Share.WHOLE
        if self._has_entries(tensor):
            return Share.ENTRIES
        return Share.ROWS if tensor["shape"][axis]["id"] == self._height else Share.COLUMNS

    def _operand(self, tensor: Node, share: Share, name: str) -> tuple[Operand, str]:
        """With its declaration."""
        axis, extents = self._split_axis(tensor) or 0, [self._expression(each) for each in tensor["shape"]]
        if share is Share.ENTRIES:
            trailing = f"[{', '.join(extents[2:])}]" if extents[2:] else ""
            shape, rank = f"{trailing} like {name_of(self.matrix['id'])}", len(extents) - 1
        else:
            if share is not Share.WHOLE:
                extents[axis] = self._rows if share is Share.ROWS else self._columns
            shape, rank = f"[{', '.join(extents)}]", len(extents)
        operand = Operand(name, name_of(tensor["id"]), share, axis, tensor["type"], rank)
        return operand, f"{name}: {tensor['type']}{shape}"

    def _input(self, tensor: Node, share: Share) -> str:
        if (tensor["id"], share) not in self._declared:
            name = name_of(tensor["id"])
            if tensor is self.matrix:
                name = self._fresh(f"{name}_values")
            elif any(identity == tensor["id"] for identity, _ in self._declared):
                name = self._fresh(f"{name}_by_{'row' if share is Share.ROWS else 'column'}")
            self._declared[tensor["id"], share] = self._operand(tensor, share, name)
        return self._declared[tensor["id"], share][0].name

    def _output(self, tensor: Node, lines: list[str]) -> str:
        """An inout becomes an input, and an output that starts as its copy."""
        name, share = name_of(tensor["id"]), self._natural_share(tensor)
        if share not in (Share.ROWS, Share.ENTRIES):
            self._tree.refuse(tensor, f"it writes '{name}', which has no axis for the matrix's rows")
        if tensor["role"] == "inout":
            before, name = self._input(tensor, share), self._fresh(f"{name}_after")
            self._names[tensor["id"]] = name
            indices = ", ".join(self._fresh("at") for _ in tensor["shape"])
            lines.append(f"{name}[{indices}] = {before}[{indices}]")
        operand, declaration = self._operand(tensor, share, name)
        self.outputs.append(operand)
        return declaration

    def _kernel(self) -> str:
        parameters, lines = self._tree.parameters, list[str]()
        outputs = [self._output(each, lines) for each in parameters if each["role"] != "input"]
        if not outputs:
            self._tree.refuse(self._tree.root, "it writes nothing")
        lines += self._statement(self._tree.root["body"])
        used = {identity for identity, _ in self._declared}
        for each in parameters:
            # An input that is never read may still fix a size.
            if each["role"] == "input" and each["id"] not in used and each.get("has_values", "shape" in each):
                self._input(each, self._natural_share(each))
        extent_of = {Share.ROWS: self._rows, Share.COLUMNS: self._columns}
        inputs = [
            f"{name_of(self.matrix['id'])}: csr[{self._rows}, {self._columns}]",
            *(declaration for _, declaration in self._declared.values()),
            *(f"{name_of(each['id'])}: {each['type']}" for each in parameters if each["kind"] == "scalar"),
            *(f"{name_of(size)}: i64" for size in dict.fromkeys([self._height, self._width])),
            *(f"{name}: i64[{extent_of[share]}]" for share, name in self.ids.items()),
        ]
        return "\n".join([f"kernel rows({', '.join(inputs)}) -> ({', '.join(outputs)}) {{", *lines, "}"])

    # ---- Statements

    def _statement(self, node: Node | None) -> list[str]:
        if node is None:
            return []
        match node["kind"]:
            case "block":
                return [line for each in node["statements"] for line in self._statement(each)]
            case "let":
                value = self._expression(node["value"])
                return [f"let {self._named(node['variable'])} = {value}"]
            case "allocate":
                return [self._allocation({**node["tensor"], "at": node["at"]})]
            case "store":
                return [f"{self._element(node)} {node['op']} {self._expression(node['value'])}"]
            case "for":
                return self._loop(node)
            case "while" | "if":
                lines = [f"{node['kind']} {self._expression(node['condition'])} {{"]
                lines += self._statement(node["body"])
                otherwise = self._statement(node.get("otherwise"))
                return [*lines, *(["} else {", *otherwise] if otherwise else []), "}"]
        self._tree.refuse(node, _UNKNOWN)

    def _allocation(self, tensor: Node) -> str:
        word = {"dense": "temp", "like": "temp", "local": "local", "shared": "shared"}.get(tensor["kind"])
        if word is None:
            self._tree.refuse(tensor, _UNKNOWN)
        share = self._natural_share(tensor)
        if share is Share.COLUMNS:
            self._refuse_intermediate(tensor, name_of(tensor["id"]))
        self._tensors[tensor["id"]] = tensor
        if self._row:
            self._private.add(tensor["id"])
        return f"{word} {self._operand(tensor, share, self._named(tensor['id']))[1]}"

    def _loop(self, node: Node) -> list[str]:
        outer_row, how = self._row, node["how"]
        if not outer_row and self._is_all_rows(node["domain"]):
            self._row, domain = node["variable"], f"0..{self._rows}"
        else:
            domain = self._domain(node)
        manner = "" if how == "free" else f"bind {how}" if "." in how else how
        lines = [f"for {self._named(node['variable'])} in {domain} {manner} {{"]
        lines += self._statement(node["body"])
        self._row = outer_row
        return [*lines, "}"]

    def _is_all_rows(self, domain: Node) -> bool:
        if domain["kind"] != "range":
            return False
        begin, end, step = domain["operands"]
        return (begin.get("value"), variable_of(end), step.get("value")) == (0, self._height, 1)

    def _domain(self, node: Node) -> str:
        """Of a loop or a reduction."""
        domain = node["domain"]
        if domain["kind"] == "range" and domain["operands"][2].get("value") == 1:
            return "..".join(map(self._expression, domain["operands"][:2]))
        if domain["kind"] != "walk" or domain["matrix"] != self.matrix["id"]:
            self._tree.refuse(node, _UNKNOWN)
        name = name_of(self.matrix["id"])
        if domain["axis"] != 1:
            self._tree.refuse(node, f"it walks a column of '{name}', whose entries lie on many ranks")
        if not self._row:
            self._tree.refuse(
                node,
                f"it walks '{name}' outside a statement over all its rows, as a reduction over rows does",
            )
        if variable_of(domain["fixed"]) != self._row:
            self._tree.refuse(
                node, f"it walks a row of '{name}' other than its own; make each hop a call of its own"
            )
        self._walkers.add(node["variable"])
        return f"{name}[{self._names[self._row]}, :]"

    # ---- Expressions

    def _expression(self, node: Node) -> str:
        match node["kind"]:
            case "integer":
                return f"{'' if node['type'] == 'i64' else node['type']}({node['value']})"
            case "float":
                value = float(node["value"])
                return (
                    f"{node['type']}({'0.0 / 0.0' if math.isnan(value) else _INFINITIES.get(value, value)})"
                )
            case "variable":
                name = self._names[node["id"]]
                share = self._share_at(node)
                return name if share is None else f"{self._ids(share)}[{name}]"
            case "load":
                return self._element(node)
            case "check":  # What it guards fails by itself.
                return self._expression(node["operands"][0])
            case "cast" if _may_wrap(node):
                # A cast that is written out saturates, so it is given a value that fits.
                limits, whole = _LIMITS[node["type"]], self._expression(node["operands"][0])
                wrapped = f"((i64({whole}) - ({limits.min})) & {limits.max - limits.min}) + ({limits.min})"
                return f"{node['type']}({wrapped})"
            case "unary" | "binary" | "cast" | "select":
                word, operands = node["op"], list(map(self._expression, node["operands"]))
                if word.isalnum() and word not in ("and", "or", "not"):
                    return f"{word}({', '.join(operands)})"
                return f"({word} {operands[0]})" if len(operands) == 1 else f"({f' {word} '.join(operands)})"
            case "reduce":
                return self._reduction(node)
        self._tree.refuse(node, _UNKNOWN)

    def _share_at(self, index: Node) -> Share | None:
        variable = variable_of(index)
        if variable in self._walkers:
            return Share.COLUMNS
        return Share.ROWS if variable and variable == self._row else None

    def _ids(self, share: Share) -> str:
        if share not in self.ids:
            self.ids[share] = self._fresh("row_ids" if share is Share.ROWS else "column_ids")
        return self.ids[share]

    def _reduction(self, node: Node) -> str:
        domain = self._domain(node)
        empty = node["empty"] and self._expression(node["empty"])
        clauses = f"for {self._named(node['variable'])} in {domain}"
        if node["filter"]:
            clauses += f" if {self._expression(node['filter'])}"
        head = f"{node['op']}({self._expression(node['value'])} {clauses}"
        if node["op"] in ("argmax", "argmin") and node["variable"] in self._walkers:
            # A rank numbers its columns in the order of the whole, so the same one wins a tie.
            return f"select({head}) < 0, {empty or -1}, {self._ids(Share.COLUMNS)}[{head})])"
        return f"{head}, empty = {empty})" if empty else f"{head})"

    def _element(self, node: Node) -> str:
        """Of a load or a store."""
        tensor, indices = self._tensors[node["tensor"]], node["indices"]
        shares = [self._share_at(index) for index in indices]
        share, axes = self._share_read(node, tensor, shares)
        if any(each and at not in axes for at, each in enumerate(shares)):
            self._tree.refuse(
                node,
                f"a row or a column indexes an axis of '{name_of(tensor['id'])}' that is not declared with "
                "the matrix's size",
            )
        texts = [
            self._names[index["id"]] if at in axes else self._expression(index)
            for at, index in enumerate(indices)
        ]
        name = self._input(tensor, share) if tensor.get("role") == "input" else self._names[tensor["id"]]
        return f"{name}[{', '.join(texts)}]"

    def _share_read(self, node: Node, tensor: Node, shares: list[Share | None]) -> tuple[Share, list[int]]:
        """What an access needs of its tensor, and the axes that are split."""
        name, axis, is_store = name_of(tensor["id"]), self._split_axis(tensor), node["kind"] == "store"
        if axis is None:
            if is_store and self._row and tensor["id"] not in self._private:
                self._tree.refuse(node, f"every row writes '{name}', as in a reduction over rows")
            return Share.WHOLE, []
        if self._has_entries(tensor):
            if shares[:2] != [Share.ROWS, Share.COLUMNS]:
                self._tree.refuse(
                    node, f"it uses '{name}' elsewhere than at an entry of the row that it walks"
                )
            return Share.ENTRIES, [0, 1]
        share = shares[axis]
        if share is None:
            self._tree.refuse(
                node,
                f"axis {axis} of '{name}' is split among the ranks, so only the row that is being computed "
                "or one of its columns may index it",
            )
        if tensor["shape"][axis]["id"] != (self._height if share is Share.ROWS else self._width):
            return share, []
        if share is Share.COLUMNS and is_store:
            self._tree.refuse(node, f"it scatters into '{name}' by column, as a transposed product does")
        if share is Share.COLUMNS and tensor.get("role") != "input":
            self._refuse_intermediate(node, name)
        return share, [axis]

    def _refuse_intermediate(self, node: Node, name: str) -> NoReturn:
        self._tree.refuse(
            node,
            f"it computes '{name}' and gathers it by column, which needs other ranks' results; compute it "
            "before the call, or make it a 'let'",
        )
