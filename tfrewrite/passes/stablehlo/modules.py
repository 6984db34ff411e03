"""The module of one XlaCallModule node, checked against that node."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.stablehlo.signatures import Type, signature_of
from tfrewrite.support.diagnostics import ModelError
from tfrewrite.support.tf_private import xla_call

_FIRST_VERSION_WITH_TOKENS = 9


@dataclass(frozen=True, eq=False)
class CalledModule:
    artifact: bytes
    vhlo_version: str
    args: list[Type]
    """One for each operand of the node: no token and no platform index."""
    results: list[Type]
    platforms: list[str]
    has_tokens: bool
    is_polymorphic: bool
    calls_back: bool
    checks_platform: bool

    @property
    def is_plain(self) -> bool:
        """Whether specialising it has nothing to add."""
        return not (self.has_tokens or self.is_polymorphic or len(self.platforms) > 1)

    @property
    def runs_on_cpu(self) -> bool:
        """Without the check, TensorFlow runs the first platform's code anywhere."""
        return not self.platforms or "CPU" in self.platforms or not self.checks_platform


def read_module(node: Node) -> CalledModule:
    """Raises ModelError if TensorFlow could not run the node, whatever the shapes of its operands."""
    artifact, platforms = _artifact(node), node.attr("platforms")
    vhlo_version = _vhlo_version(node, artifact)
    try:
        text = xla_call.module_text(artifact)
    except ValueError:
        raise failure(node, "its module does not parse as StableHLO; the file may be damaged") from None
    main = signature_of(text)
    if main is None:
        raise failure(node, "its module has no function 'main'")
    args, results = main
    if len(platforms) > 1:
        if not args or args[0].text not in ("tensor<i32>", "tensor<i64>"):
            found = args[0].text if args else "nothing"
            raise failure(node, f"with {len(platforms)} platforms, 'main' must first take their index, not {found}")
        args = args[1:]
    has_tokens = any(each.is_token for each in (*args, *results))
    if node.attr("version") >= _FIRST_VERSION_WITH_TOKENS or node.attr("has_token_input_output"):
        args, results = ([each for each in side if not each.is_token] for side in (args, results))
    _check_types(node, "argument", args, node.inputs)
    _check_types(node, "result", results, node.outputs)
    is_polymorphic = "jax.uses_shape_polymorphism = true" in text or not all(is_static(each.shape) for each in args)
    calls_back = "@tf.call_tf_function" in text or bool(node.attr("function_list"))
    checks_platform = "platform" not in node.attr("disabled_checks")
    return CalledModule(
        artifact, vhlo_version, args, results, platforms, has_tokens, is_polymorphic, calls_back, checks_platform
    )


def failure(node: Node, cause: str) -> ModelError:
    return ModelError(f"XlaCallModule {node.origin}: {cause}.")


def _artifact(node: Node) -> bytes:
    module, version = node.raw_attr("module"), node.attr("version")
    if module is None or not isinstance(version, int):
        raise failure(node, "it lacks a valid attribute 'module' or 'version'")
    if version > xla_call.newest_op_version():
        raise _too_new(node, f"it has serialization version {version}", str(xla_call.newest_op_version()))
    if node.attr("dim_args_spec"):
        raise failure(node, f"it uses dim_args_spec, which TensorFlow {tf.__version__} has dropped. Export it again")
    return bytes(module.s)


def _vhlo_version(node: Node, artifact: bytes) -> str:
    """The newest for a module in plain text, which names none."""
    newest = xla_call.newest_vhlo_version()
    found = re.search(rb"StableHLO_v(\d+\.\d+\.\d+)", artifact[:64])
    version = found.group(1).decode() if found else newest
    if list(map(int, version.split("."))) > list(map(int, newest.split("."))):
        raise _too_new(node, f"its module is StableHLO {version}", newest)
    return version


def _too_new(node: Node, found: str, newest: str) -> ModelError:
    return failure(
        node, f"{found}, which is newer than the {newest} of TensorFlow {tf.__version__}. Upgrade TensorFlow"
    )


def _check_types(node: Node, role: str, types: Sequence[Type], values: Sequence[Value]) -> None:
    for index, each in enumerate(types):
        if not each.is_tensor:
            raise failure(node, f"{role} {index} of its module is {each.text}, which is no tensor")
    if len(types) != len(values):
        raise failure(
            node,
            f"its module has {len(types)} {role}{'s' * (len(types) != 1)}, and the node has {len(values)}. "
            "Tokens and the platform index do not count",
        )
    for index, (each, value) in enumerate(zip(types, values)):
        if each.dtype and value.dtype and each.dtype != value.dtype and not value.dtype.is_quantized:
            cause = f"{role} {index} of its module has element type {each.dtype.name}"
            raise failure(node, f"{cause}, and the node has {value.dtype.name}")
