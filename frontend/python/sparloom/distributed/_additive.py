"""Whether a row's entries may be taken in two groups, and the two results added."""

from ._tree import Node, Tree, nodes_in

# Two partial sums in these would be rounded twice, or could not be added.
_INEXACT_TYPES = ("f16", "bf16", "bool", "u16", "u32")


def is_additive(tree: Tree) -> bool:
    """Each output must be written by one statement, as a sum over entries or for each entry."""
    body = tree.root["body"]
    nests = body["statements"] if body["kind"] == "block" else [body]
    written = {each["id"]: each for each in tree.parameters if each["role"] != "input"}
    stores = [node["tensor"] for node in nodes_in(body) if node["kind"] == "store"]
    return (
        all(each["role"] == "output" for each in written.values())
        and sorted(stores) == sorted(written)
        and not any(node["kind"] == "load" and node["tensor"] in written for node in nodes_in(body))
        and all(_is_additive_nest(nest, written) for nest in nests)
    )


def _is_additive_nest(node: Node, written: dict[str, Node]) -> bool:
    if sum(each["kind"] == "walk" for each in nodes_in(node)) != 1:
        return False
    is_in_walk = False
    while node["kind"] == "for":
        is_in_walk |= node["domain"]["kind"] == "walk"
        node = node["body"]
    if node["kind"] != "store":
        return False
    output = written[node["tensor"]]
    if output["kind"] == "like":
        return True
    if output["type"] in _INEXACT_TYPES:
        return False
    if is_in_walk:
        return bool(node["op"] == "+=")
    term = node["value"]
    while term["kind"] == "reduce" and term["op"] == "sum" and not term["empty"]:
        if term["domain"]["kind"] == "walk":
            return node["op"] in ("=", "+=")
        term = term["value"]
    return False
