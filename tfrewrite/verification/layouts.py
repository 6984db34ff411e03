"""Without oneDNN, TensorFlow's convolutions and pools for the CPU take their channels last only."""

from __future__ import annotations

from dataclasses import replace

from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir.model import Model
from tfrewrite.passes.context import Context, Pass
from tfrewrite.passes.repairs.repairer import repair
from tfrewrite.passes.repairs.rules import layouts
from tfrewrite.passes.rule import RuleSet
from tfrewrite.passes.runner import run_passes
from tfrewrite.support.config.import_config import GraphImportConfig

_RULES = RuleSet(replace(rule, ops=(*rule.ops, "Conv2D", "MaxPool", "AvgPool")) for rule in layouts.RULES)


def with_channels_last(model: Model) -> Model:
    """The model with transposes around each such op. It is returned as it is if it has none."""
    functions, ops = model.graph_def.library.function, {op for rule in _RULES for op in rule.ops}
    nodes = (node for nodes in (model.graph_def.node, *(each.node_def for each in functions)) for node in nodes)
    layouts_used = (node.attr["data_format"].s for node in nodes if node.op in ops and "data_format" in node.attr)
    if not any(layout.startswith(b"NC") for layout in layouts_used):
        return model
    module = import_model(model, GraphImportConfig(prune_unused_nodes=False))
    run_passes(module, [Pass(repair)], Context(rules=_RULES))
    finish(module)
    return export_model(module, model)
