"""The target that --supported_ops_file describes: a backend's own op names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tfrewrite.ir import traits
from tfrewrite.ir.graph import Node
from tfrewrite.support.config.options import read_supported_ops
from tfrewrite.support.diagnostics import Blocker, Cause, ModelError, first_line
from tfrewrite.support.tf_private import xla_call
from tfrewrite.targets.common.locator import at_node, unique
from tfrewrite.targets.common.target import Check, Target


def listed_ops_target(file: str, like: Target) -> Target:
    """The model is rewritten as for `like`, which --target names."""
    supported = read_supported_ops(file)
    return Target(
        name=file,
        check=lambda subject, _: Check(unique(_unlisted(subject.nodes, supported))),
        can=replace(like.can, tflite=False),
        rules=like.rules,
        passes=like.passes,
    )


def _unlisted(nodes: list[Node], supported: frozenset[str]) -> Iterator[Blocker]:
    """A backend that names XlaCallModule and no StableHLO op takes any module."""
    looks_inside = any(map(traits.is_dialect_op, supported))
    for node in nodes:
        if node.op == "XlaCallModule" and looks_inside:
            yield from (at_node(node, Cause.UNLISTED, op=op) for op in _module_ops(node) if op not in supported)
        elif node.op not in supported and node.op not in traits.STRUCTURE:
            yield at_node(node, Cause.UNLISTED)


def _module_ops(node: Node) -> list[str]:
    try:
        text = xla_call.module_text(node.attr("module", "").encode(errors="surrogateescape"))
    except ValueError as error:
        raise ModelError(f"The module at {node.origin} does not parse: {first_line(error)}") from None
    ops = re.findall(r'(?:^\s*|= |applies )"?((?:stablehlo|chlo)\.\w+)', text, re.MULTILINE)
    return [op for op in ops if op not in ("stablehlo.return", "stablehlo.constant")]
