"""Tells whether an op that opens a path can reach the network: TensorFlow takes `gs://` wherever it takes a path."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfrewrite.ir import traits

_IN_OPERAND = {
    **dict.fromkeys(("ReadFile", "MatchingFiles", "TextLineDataset", "LoadAndRemapMatrix"), (0,)),
    **dict.fromkeys(("Restore", "RestoreV2", "RestoreSlice"), (0,)),
    **dict.fromkeys(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"), (1,)),
    "GenerateVocabRemapping": (0, 1),
}
_IN_ATTR = {
    "ImmutableConst": "memory_region_name",
    "FixedUnigramCandidateSampler": "vocab_file",
    **dict.fromkeys(("DecodeProtoV2", "EncodeProto"), "descriptor_source"),
}
_REMOTE = re.compile(rb"(?<!^local)(?<!^bytes)(?<!^file)://|^[\\/]{2}")
_COPIES = ("Identity", "PlaceholderWithDefault", "Reshape", "Squeeze", "ExpandDims", "Pack")

Caller = tuple[str | None, Any]
"""The function that holds a call, or None for the top-level graph, and the calling node."""


def is_remote(path: bytes) -> bool:
    return bool(_REMOTE.search(path))


class Paths:
    """Follows a path back to the constants that it comes from. One that is computed or given may be anything.

    `local` are the top-level nodes that the loader feeds with a file of the model, and `given` those that a caller
    feeds. `callers` has the calls of each function that runs, and `local_arguments` says which arguments the loader
    binds to assets in the functions that it calls itself.
    """

    def __init__(
        self,
        graph_def: Any,
        local: Collection[str],
        given: Collection[str],
        callers: Mapping[str, Sequence[Caller]],
        local_arguments: Mapping[str, Collection[int]],
    ) -> None:
        self._local, self._given, self._callers, self._local_arguments = local, given, callers, local_arguments
        self._graph_def = graph_def
        self._functions = {function.signature.name: function for function in graph_def.library.function}

    def may_be_remote(self, node: Any, function: str | None) -> bool:
        if (attr := _IN_ATTR.get(node.op)) and attr in node.attr:
            return is_remote(node.attr[attr].s)
        operands = [name for place, name in enumerate(node.input) if place in _IN_OPERAND.get(node.op, ())]
        return not all(self._is_local(name, function, ()) for name in operands)

    def _is_local(self, tensor: str, function: str | None, seen: tuple[object, ...]) -> bool:
        name = tensor.partition(":")[0]
        if (name, function) in seen or (function is None and name in self._given):
            return False
        seen = (*seen, (name, function))
        nodes = self._functions[function].node_def if function else self._graph_def.node
        if function is None and name in self._local:
            return True
        if (node := next((each for each in nodes if each.name == name), None)) is None:
            return function is not None and self._is_local_argument(name, function, seen)
        if node.op == "Const":
            value = node.attr["value"].tensor
            return not value.tensor_content and not any(map(is_remote, value.string_val))
        if node.op == "ReadVariableOp" and function is None:  # TF2 keeps an asset's path in a variable
            users = [each for each in nodes if node.input[0] in each.input and each.op != "ReadVariableOp"]
            writes = [each for each in users if each.op != "VarIsInitializedOp"]
            is_assigned = bool(writes) and all(each.op == "AssignVariableOp" for each in writes)
            return is_assigned and all(self._is_local(each.input[1], None, seen) for each in writes)
        sources = [each for each in node.input[: None if node.op == "Pack" else 1] if not each.startswith("^")]
        return node.op in _COPIES and all(self._is_local(each, function, seen) for each in sources)

    def _is_local_argument(self, name: str, function: str, seen: tuple[object, ...]) -> bool:
        names = [each.name for each in self._functions[function].signature.input_arg]
        place = names.index(name) if name in names else -1
        if function in self._local_arguments and place not in self._local_arguments[function]:
            return False
        return all(
            node.op in (*traits.CALLS, function) and self._is_local(node.input[place], outer, seen)
            for outer, node in self._callers.get(function, ())
        )
