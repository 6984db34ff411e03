"""Finds the ops that may write files, call Python or reach the network, before anything runs them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfrewrite.ir import attrs
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature, split_tensor_name
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import Origin

# Of the stateful ops, only those are run whose state is a variable, a table, a generator or the like, in memory.
_HARMLESS = re.compile(
    r"While|If|Case|StatefulPartitionedCall|XlaCallModule|Assert|CheckNumerics(V2)?|Print|Timestamp|DeviceIndex"
    r"|Empty|DeepCopy|GuaranteeConst|StatelessRandomGet\w+|NonDeterministicInts|SampleDistortedBoundingBox(V2)?"
    r"|(Temporary)?Variable(V2|Shape)?|VarHandleOp|VarIsInitializedOp|(Read|Assign|AssignAdd|AssignSub)VariableOp"
    r"|Resource(Gather|Scatter|Apply|SparseApply|StridedSliceAssign|CountUpTo)\w*|DestroyResourceOp|DisableCopyOnRead"
    r"|Restore(V2|Slice)?|LoadAndRemapMatrix|Mutex(V2|Lock)|ConsumeMutexLock|TensorArray\w*|Stack(Push|Pop|Close)?(V2)?"
    r"|(Anonymous)?(Mutable)?(Dense)?HashTable(OfTensors)?(V2)?|LookupTable\w+|InitializeTable(FromTextFile|FromDataset)?(V2)?"
    r"|Random(Uniform(Int)?|StandardNormal|Shuffle|Gamma|Poisson(V2)?|Crop)|(Parameterized)?TruncatedNormal|Multinomial"
    r"|Stateful(Uniform\w*|StandardNormal(V2)?|TruncatedNormal|RandomBinomial)|Rng(ReadAnd)?Skip|\w+CandidateSampler"
    r"|(Tensor|TensorSlice|Range|TextLine|Reduce)Dataset|(Anonymous)?Iterator(V[23]|GetNext\w*)?|(Make|Delete)Iterator"
    r"|CudnnRNN\w*|BoostedTrees\w+|IsBoostedTrees\w+"
)
# These do harm without being marked stateful.
_UNSAFE = re.compile(
    r"PyFuncStateless|XlaHostCompute|Abort|.*DatasetToTFRecord|(Cache|Snapshot|Save).*Dataset.*"
    r"|.*(DataService|RegisterDataset).*|Debug(Identity|NanCount|NumericSummary).*"
)
_LOADING_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_ADVICE = "which may write files, call Python or reach the network. If you trust it, pass --allow_unsafe_ops"
_OWN_STREAMS = (b"stderr", b"stdout", b"log(")


def objection(model: Model, runs_signatures: bool) -> str | None:
    """Why the model must not be loaded, or run. Loading runs its initializers, in the converter too."""
    nodes, functions = _run_by_loading(model.saved_model.meta_graph) if model.saved_model else ([], [])
    if found := next(_unsafe_nodes(model.graph_def, nodes, functions, set()), None):
        return f"loading the model would run {found}, {_ADVICE}"
    for signature in model.signatures.values() if runs_signatures else ():
        if found := next(_unsafe_nodes(model.graph_def, _wanted(signature), [], _fed(signature)), None):
            return f"running the model would run {found}, {_ADVICE}"
    return None


def _wanted(signature: Signature) -> list[str]:
    return [*(port.tensor for port in signature.outputs.values()), *signature.controls]


def _fed(signature: Signature) -> set[tuple[str, int]]:
    return {split_tensor_name(port.tensor) for port in signature.inputs.values()}


def _run_by_loading(meta_graph: Any) -> tuple[list[str], list[str]]:
    nodes = [meta_graph.saver_def.restore_op_name]
    for key in sorted(meta_graph.signature_def):
        if key == "__saved_model_init_op":
            nodes += sorted(info.name for info in meta_graph.signature_def[key].outputs.values())
    for key in _LOADING_COLLECTIONS:
        nodes += meta_graph.collection_def[key].node_list.value if key in meta_graph.collection_def else ()
    objects, functions = meta_graph.object_graph_def.nodes, []
    for each in objects:
        called = [child.node_id for child in each.children if child.local_name in _RESOURCE_METHODS]
        called += sorted(saveable.restore_function for saveable in each.saveable_objects.values())
        for function in (objects[index] for index in called if 0 <= index < len(objects)):
            functions += [*function.function.concrete_functions, function.bare_concrete_function.concrete_function_name]
    return nodes, functions


def _unsafe_nodes(graph_def: Any, roots: Iterable[str], called: list[str], fed: set[tuple[str, int]]) -> Iterator[str]:
    """Works on the protos, since they hold more than a module does: every function that any attribute names."""
    top, pending, called = {node.name: node for node in graph_def.node}, list(roots), list(called)
    while pending:
        name = pending.pop()
        tensor = split_tensor_name(name.removeprefix("^"))
        if (name.startswith("^") or tensor not in fed) and (node := top.pop(tensor[0], None)) is not None:
            pending += node.input
            called += sorted(attrs.functions_named(node))
            if _is_unsafe(node):
                yield f"{node.op} {Origin(node.name)}"
    library = {function.signature.name: function for function in graph_def.library.function}
    while called:
        if (function := library.pop(called.pop(), None)) is not None:
            for node in function.node_def:
                called += sorted(attrs.functions_named(node))
                if _is_unsafe(node):
                    yield f"{node.op} {Origin(node.name, function.signature.name)}"


def _is_unsafe(node: Any) -> bool:
    if node.op == "PrintV2":
        return "output_stream" in node.attr and not node.attr["output_stream"].s.startswith(_OWN_STREAMS)
    op_def = tf_private.op_def(node.op)  # an op that TensorFlow does not know cannot run at all
    return bool(_UNSAFE.fullmatch(node.op) or (op_def and op_def.is_stateful and not _HARMLESS.fullmatch(node.op)))
