"""A module for one set of static operand shapes, on the CPU."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfrewrite.ir.analysis.shape_functions import ShapeConflict
from tfrewrite.ir.facts import compatible, is_static
from tfrewrite.ir.graph import Node
from tfrewrite.passes.stablehlo.modules import CalledModule
from tfrewrite.passes.stablehlo.signatures import signature_of
from tfrewrite.support.diagnostics import first_line
from tfrewrite.support.shapes import Shape, format_shape
from tfrewrite.support.tf_private import xla_call

# XLA names the module after a counter of traced functions, and its attributes are of use to XLA alone.
_HEADER = re.compile(r"^module .*\{$", re.MULTILINE)
_ERF = re.compile(r"= mhlo\.erf (%[\w#]+) : (tensor<[^>]*>)")
_ERF_CALL = r"= stablehlo.custom_call @mhlo.erf(\1) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (\2) -> \2"
_FOREIGN_OP = re.compile(r'= "?((?:mhlo|chlo|sdy)\.\w+)')
_SHAPE_ERRORS = ("shape refinement failed", "Error refining argument shapes", "shape assertion", "Shape assertion")


@dataclass(frozen=True)
class Specialised:
    shapes: list[Shape]
    """Of the results."""
    artifact: bytes | None = None
    obstacle: str = ""
    """Why there is no new module."""


def specialise(node: Node, called: CalledModule, shapes: Sequence[Shape]) -> Specialised:
    """Raises ShapeConflict if the module does not take operands of these shapes."""
    for index, (shape, arg) in enumerate(zip(shapes, called.args)):
        if not compatible(shape, arg.shape):
            raise ShapeConflict(f"operand {index} is {format_shape(shape)}, and it takes {format_shape(arg.shape)}")
    stated = [result.shape for result in called.results]
    if called.calls_back:
        return Specialised(stated, obstacle="it calls back into TensorFlow")
    if called.is_plain:
        return Specialised(stated)
    for index, shape in enumerate(shapes):
        if not is_static(shape):
            obstacle = f"operand {index} is {format_shape(shape)}; pin every dimension with --input_shapes"
            return Specialised(stated, obstacle=obstacle)
    try:
        text = _load(node, called, shapes)
    except ValueError as error:
        cause = _cause(str(error))
        if _is_about_shapes(str(error), called):
            raise ShapeConflict(f"it does not take {', '.join(map(format_shape, shapes))}: {cause}") from error
        return Specialised(stated, obstacle=f"XLA cannot load it: {cause}")
    return _packed(text, called, shapes)


def _load(node: Node, called: CalledModule, shapes: Sequence[Shape]) -> str:
    return xla_call.static_module_text(
        [tf.TensorSpec(shape, value.dtype) for shape, value in zip(shapes, node.inputs)],
        module=called.artifact,
        version=node.attr("version"),
        Tout=[value.dtype for value in node.outputs],
        Sout=[None] * len(node.outputs),
        # The shapes of another platform's module are still worth having.
        platforms=called.platforms if called.runs_on_cpu else ["CPU", *called.platforms[1:]],
        disabled_checks=node.attr("disabled_checks"),
        has_token_input_output=node.attr("has_token_input_output"),
    )


def _is_about_shapes(message: str, called: CalledModule) -> bool:
    """A failed assertion is reported in the module's own words, so those are looked for in the module."""
    words = re.split(r"[\d{]", _cause(message))[0].encode()
    return any(each in message for each in _SHAPE_ERRORS) or (len(words) > 3 and words in called.artifact)


def _cause(message: str) -> str:
    line = first_line(message, 2000).removeprefix("Failed getting HLO text: '").split(" Please see http")[0]
    return first_line(re.sub(r"^.*error: (loc\(.*?\): )?", "", line).rstrip("., "))


def _packed(text: str, called: CalledModule, shapes: Sequence[Shape]) -> Specialised:
    main = signature_of(text)
    if main is None or [arg.shape for arg in main.args] != list(shapes) or len(main.results) != len(called.results):
        return Specialised([result.shape for result in called.results], obstacle="XLA changes its interface")
    found = [result.shape for result in main.results]
    if not called.runs_on_cpu:
        return Specialised(found, obstacle=f"it was exported for {', '.join(called.platforms)}, and not for the CPU")
    if not all(map(is_static, found)):
        return Specialised(found, obstacle="the size of a result depends on the data")
    text = _ERF.sub(_ERF_CALL, _HEADER.sub("module @specialised {", text, count=1))
    try:
        # The way back through text drops XLA's locations, which hold paths of this machine.
        text = xla_call.module_text(xla_call.serialize(text, called.vhlo_version))
        return Specialised(found, xla_call.serialize(text, called.vhlo_version))
    except ValueError:
        foreign = _FOREIGN_OP.search(text)
        culprit = f", which has no {foreign.group(1)}" if foreign else ""
        return Specialised(found, obstacle=f"it cannot be serialized again as StableHLO {called.vhlo_version}{culprit}")
