"""A TF1 checkpoint, by its .meta file, as a SavedModel."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tfrewrite.frontend.formats import hub_modules
from tfrewrite.ir.module import Port, Signature
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import ModelError, first_line
from tfrewrite.support.shapes import format_shape

_KEYS = tf.compat.v1.GraphKeys
_KEPT_COLLECTIONS = (_KEYS.GLOBAL_VARIABLES, _KEYS.TABLE_INITIALIZERS)
_GRADIENT = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_NO_RESULT = re.compile(r".*(Apply|Assign|Summary|Assert|Enqueue).*|NoOp|Placeholder|Exit|Switch|NextIteration")
_MAX_LISTED = 8


def export(meta_graph: Any, file: Path, config: GraphImportConfig, folder: Path) -> tuple[Path, ...]:
    """Returns the checkpoint's other files."""
    proto = saved_model_pb2.SavedModel(meta_graphs=[meta_graph])
    own = proto.meta_graphs[0]
    own.meta_info_def.ClearField("tags")
    for key in set(own.collection_def) - set(_KEPT_COLLECTIONS):  # they describe the training
        del own.collection_def[key]
    graph = hub_modules.complete(proto, own)
    if not config.output_arrays and not own.signature_def:
        _signature(graph, file).write_to(own.signature_def["serving_default"])
    (folder / "saved_model.pb").write_bytes(proto.SerializeToString())
    if not graph.get_collection(_KEYS.GLOBAL_VARIABLES):
        return ()
    prefix = file.name.removesuffix(".meta")
    parts = [
        each for each in file.parent.iterdir() if re.fullmatch(rf"{re.escape(prefix)}\.(index|data-.*)", each.name)
    ]
    (variables := folder / "variables").mkdir()
    for part in parts:
        shutil.copyfile(part, variables / f"variables{part.name.removeprefix(prefix)}")
    if not any(each.suffix == ".index" for each in parts):
        _from_first_format(file.with_name(prefix), file, variables)
    return (*parts, file.with_name(prefix))


def _from_first_format(single: Path, file: Path, variables: Path) -> None:
    """Before TensorFlow 0.12, all values were in one file."""
    if single == file or not single.is_file():
        raise ModelError(f"'{file}' is a checkpoint's graph, and its weights '{single.name}.index' are not beside it.")
    try:
        reader = tf.train.load_checkpoint(str(single))
        names = sorted(reader.get_variable_to_shape_map())
        values = [tf.constant(reader.get_tensor(name)) for name in names]
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        raise ModelError(f"'{single}' is no sound checkpoint: {first_line(error)}") from None
    prefix = str(variables / "variables")
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values)


def _signature(graph: tf.Graph, file: Path) -> Signature:
    """Taken only where there is no doubt. A graph for training ends in its loss, which no app wants."""
    ops = graph.get_operations()
    fed = {op: _descendants(op) for op in ops if op.type == "Placeholder"}
    forward = {op for each in fed.values() for op in each if op.outputs and not _NO_RESULT.fullmatch(op.type)}
    is_training = any(_GRADIENT.search(op.name) for op in ops)

    def needs(op: tf.Operation) -> list[tf.Operation]:
        return [each for each, reached in fed.items() if op in reached]

    def is_end(op: tf.Operation) -> bool:
        """In training, so is the last op that needs no label."""
        readers = [each for value in op.outputs for each in value.consumers() if not _GRADIENT.search(each.name)]
        readers = [each for each in readers if not re.search("Summary|Assert", each.type)]
        return not any(not is_training or needs(each) == needs(op) for each in readers)

    ends = [op for op in ops if op in forward and is_end(op)]
    if len(ends) != 1 or is_training:
        raise ModelError(
            f"'{file}' does not say what its outputs are. Name them with --output_arrays. "
            f"Likely outputs: {_listed(ends)}. Inputs: {_listed(list(fed))}."
        )
    return Signature({op.name: _port(op) for op in needs(ends[0])}, {ends[0].name: _port(ends[0])})


def _descendants(start: tf.Operation) -> set[tf.Operation]:
    found, pending = {start}, [start]
    while pending:
        new = {each for value in pending.pop().outputs for each in value.consumers()} - found
        found.update(new := {each for each in new if not _GRADIENT.search(each.name)})
        pending += new
    return found


def _port(op: tf.Operation) -> Port:
    value = op.outputs[0]
    return Port(value.name, value.dtype, None if value.shape.rank is None else tuple(value.shape))


def _listed(ops: list[tf.Operation]) -> str:
    """A scalar is a loss or a metric, and comes last."""
    ops = sorted(ops, key=lambda op: _port(op).shape == ())
    shown = [f"{op.name} {_port(op).dtype.name}{format_shape(_port(op).shape)}" for op in ops[:_MAX_LISTED]]
    return ", ".join(shown + [f"and {len(ops) - _MAX_LISTED} more"] * (len(ops) > _MAX_LISTED)) or "none"
