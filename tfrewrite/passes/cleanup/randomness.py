"""Tells the user of random numbers in a model's answers, which are most often training's that were left on."""

from __future__ import annotations

from tfrewrite.ir.analysis.dependence import random_nodes
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_MAX_NAMED = 5


def note_random_nodes(module: Module, context: Context) -> bool:
    """Notes for the report which nodes draw random numbers. It changes nothing."""
    found = module.notes.random
    found.update({(node.origin.name, node.origin.function): node.op for node in random_nodes(module)})
    if names := list(dict.fromkeys(f"{op} '{name}'" for (name, _), op in found.items())):
        more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
        module.notes.warn(
            f"The model draws random numbers that reach an output, at {', '.join(names[:_MAX_NAMED])}{more}. "
            "If that is dropout or augmentation, export it with training=False, or give the Keras file."
        )
    return False
