"""Finds the ops that may write files, call Python or reach the network, before anything runs them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfrewrite.frontend.formats import saved_files
from tfrewrite.ir import attrs
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import split_tensor_name
from tfrewrite.runtimes import paths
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
    r"|.*(DataService|RegisterDataset).*|DatasetFromGraph|Debug(Identity|NanCount|NumericSummary).*"
)
_LOADING_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_RESOURCE_METHODS = ("_create_resource", "_initialize", "_destroy_resource")
_ADVICE = "which may write files, call Python or reach the network. If you trust it, pass --allow_unsafe_ops"
_OWN_STREAMS = (b"stderr", b"stdout", b"log(")


def objection(model: Model, runs_signatures: bool) -> str | None:
    """Why the model must not be loaded, or run. Loading runs its initializers, in the converter too."""
    for action, run in _runs(model, runs_signatures):
        if found := next(_unsafe_nodes(model.graph_def, run), None):
            return f"{action} the model would run {found}, {_ADVICE}"
    return None


@dataclass(frozen=True)
class _Run:
    """What one step of a loader, or one signature, runs."""

    nodes: Sequence[str] = ()
    functions: Mapping[str, Collection[int]] = field(default_factory=dict)
    """Those that are called from Python, each with the places of the arguments that are assets."""
    fed: Collection[tuple[str, int]] = ()
    files: Collection[str] = ()
    """The nodes that the loader feeds with the path of one of the model's own files."""


def _runs(model: Model, runs_signatures: bool) -> Iterator[tuple[str, _Run]]:
    if model.saved_model:
        yield from (("loading", run) for run in _run_by_loading(model.saved_model.meta_graph))
    for signature in model.signatures.values() if runs_signatures else ():
        wanted = [*(port.tensor for port in signature.outputs.values()), *signature.controls]
        yield "running", _Run(wanted, fed={split_tensor_name(port.tensor) for port in signature.inputs.values()})


def _run_by_loading(meta_graph: Any) -> Iterator[_Run]:
    saver = meta_graph.saver_def
    yield _Run([saver.restore_op_name], files=[split_tensor_name(saver.filename_tensor_name)[0]])
    nodes = []
    if "__saved_model_init_op" in meta_graph.signature_def:
        nodes += sorted(info.name for info in meta_graph.signature_def["__saved_model_init_op"].outputs.values())
    for key in _LOADING_COLLECTIONS:
        nodes += meta_graph.collection_def[key].node_list.value if key in meta_graph.collection_def else ()
    assets = saved_files.assets_of(meta_graph)
    local = {place for place, each in enumerate(assets) if not paths.is_remote(each.filename.encode())}
    yield _Run(nodes, files=[split_tensor_name(assets[place].tensor_info.name)[0] for place in local])
    graph, functions = meta_graph.object_graph_def, []
    objects = dict(enumerate(graph.nodes))
    for each in graph.nodes:
        called = [child.node_id for child in each.children if child.local_name in _RESOURCE_METHODS]
        called += sorted(saveable.restore_function for saveable in each.saveable_objects.values())
        for function in (objects[index] for index in called if index in objects):
            functions += [*function.function.concrete_functions, function.bare_concrete_function.concrete_function_name]
    files = {n for n, each in objects.items() if each.HasField("asset") and each.asset.asset_file_def_index in local}
    counts = {each.signature.name: len(each.signature.input_arg) for each in meta_graph.graph_def.library.function}

    def asset_places(name: str) -> set[int]:
        bound = graph.concrete_functions[name].bound_inputs if name in graph.concrete_functions else ()
        return {place for place, each in enumerate(bound, counts.get(name, 0) - len(bound)) if each in files}

    yield _Run(functions={name: asset_places(name) for name in functions})


def _unsafe_nodes(graph_def: Any, run: _Run) -> Iterator[str]:
    """Works on the protos, since they hold more than a module does: every function that any attribute names."""
    reached, callers = list(_reached(graph_def, run)), defaultdict(list)
    for function, node in reached:
        for name in attrs.functions_named(node):
            callers[name].append((function, node))
    opened = paths.Paths(graph_def, run.files, {name for name, _ in run.fed}, callers, run.functions)
    for function, node in reached:
        if _is_unsafe(node) or opened.may_be_remote(node, function):
            yield f"{node.op} {Origin(node.name, function)}"


def _reached(graph_def: Any, run: _Run) -> Iterator[paths.Caller]:
    top, pending, called = {node.name: node for node in graph_def.node}, list(run.nodes), list(run.functions)
    while pending:
        name = pending.pop()
        tensor = split_tensor_name(name.removeprefix("^"))
        if (name.startswith("^") or tensor not in run.fed) and (node := top.pop(tensor[0], None)) is not None:
            pending += node.input
            called += sorted(attrs.functions_named(node))
            yield None, node
    library = {function.signature.name: function for function in graph_def.library.function}
    while called:
        if (function := library.pop(called.pop(), None)) is not None:
            for node in function.node_def:
                called += sorted(attrs.functions_named(node))
                yield function.signature.name, node


def _is_unsafe(node: Any) -> bool:
    if node.op == "PrintV2":
        return "output_stream" in node.attr and not node.attr["output_stream"].s.startswith(_OWN_STREAMS)
    op_def = tf_private.op_def(node.op)  # an op that TensorFlow does not know cannot run at all
    return bool(_UNSAFE.fullmatch(node.op) or (op_def and op_def.is_stateful and not _HARMLESS.fullmatch(node.op)))
