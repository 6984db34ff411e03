"""Keras exports one function under two keys. Such an alias is not to be counted, or converted, twice."""

from __future__ import annotations

from tfrewrite.ir import traits
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module, Signature


def distinct(module: Module) -> dict[str, Signature]:
    """The first of each group of signatures that run the same ops."""
    if len(module.signatures) == 1:
        return module.signatures
    first: dict[object, str] = {}
    for key, signature in module.signatures.items():
        first.setdefault(_fingerprint(module, signature), key)
    return {key: module.signatures[key] for key in first.values()}


def to_convert(module: Module) -> dict[str, Signature]:
    """All but Keras's `serve` where it repeats serving_default. Apps expect one signature, as the converter gives."""
    pair = [module.signatures.get(key) for key in ("serve", "serving_default")]
    prints = [each and (list(each.inputs), list(each.outputs), _fingerprint(module, each)) for each in pair]
    is_alias = None not in prints and prints[0] == prints[1]
    return {key: each for key, each in module.signatures.items() if not (is_alias and key == "serve")}


def _fingerprint(module: Module, signature: Signature) -> object:
    nodes = [node for node in module.graph.walk(module.roots([signature])) if node.op not in traits.STRUCTURE]
    # Nodes that a rewrite adds at an input are named after its Placeholder, and so after the signature.
    keys = {module.tensor(port.tensor).node.origin: key for key, port in signature.inputs.items()}
    described = ((n.op, keys.get(n.origin, n.origin.name), _home(n), *(str(v.type) for v in n.inputs)) for n in nodes)
    return tuple(sorted(described))


def _home(node: Node) -> str:
    function = node.origin.function or ""
    return "" if "signature_wrapper" in function else function
