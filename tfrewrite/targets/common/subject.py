"""The model that a target converts and checks."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tfrewrite.ir import traits
from tfrewrite.ir.analysis.input_shapes import Clues, Shapes, clues_for, shapes_to_try
from tfrewrite.ir.graph import Node
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Signature
from tfrewrite.runtimes import safety
from tfrewrite.runtimes.model_files import ModelFiles, custom_op_defs, write_files
from tfrewrite.support import scratch
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Cause, Complaint
from tfrewrite.targets.common import locator, signatures
from tfrewrite.targets.common.locator import at_node

_MAX_SHAPE_TRIALS = 24


def is_allowed(found: Blocker | Complaint, options: Options) -> bool:
    """Whether the flags say that the op is reported and does not fail the check."""
    is_custom = found.cause in (Cause.FLEX, Cause.CUSTOM, Cause.UNKNOWN) and not traits.is_list_or_array_op(found.op)
    return found.op in options.allow_ops or (options.allow_custom_ops and is_custom)


@dataclass(frozen=True)
class Subject:
    model: Model
    """What the tools get."""
    module: Module
    """The same as a graph, which tells the nodes that the tools speak of."""
    options: Options
    can: Capabilities
    has_graph: bool = True
    """False for a .tflite file that is checked without its model."""

    @cached_property
    def scratch(self) -> Path:
        """A folder for the tools' files, which goes with this object."""
        folder = tempfile.mkdtemp(prefix=scratch.PREFIX)
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @cached_property
    def distinct_signatures(self) -> dict[str, Signature]:
        return signatures.distinct(self.module) if self.has_graph else self.module.signatures

    @cached_property
    def nodes(self) -> list[Node]:
        return list(
            self.module.graph.walk(self.module.roots(self.distinct_signatures.values()) if self.has_graph else [])
        )

    @cached_property
    def objection(self) -> str | None:
        """Why no tool may load the model."""
        return None if self.options.allow_unsafe_ops else safety.objection(self.model, runs_signatures=False)

    @property
    def platform_doubt(self) -> str | None:
        """Why the converter may take the wrong code of a JAX module."""
        for node in self.nodes:
            if node.op == "XlaCallModule" and len(platforms := node.attr("platforms", [])) > 1:
                return (
                    f"the module at {node.origin} is for several platforms ({', '.join(platforms)}), and the converter "
                    "may take the wrong one's code. Pin --input_shapes and rewrite, or pass --verify"
                )
        return None

    def files(self, keys: dict[str, Signature] | None = None) -> ModelFiles:
        """A SavedModel with these signatures, or with the distinct ones."""
        model = replace(
            self.model, signatures={key: self.model.signatures[key] for key in keys or self.distinct_signatures}
        )
        return write_files(model, self.scratch, custom_op_defs(model, self.module.graph))

    def likely_shapes(self, batch: int, length: int) -> dict[str, list[Shapes]]:
        def clues(signature: Signature) -> dict[str, Clues]:
            stated = {name: Clues(port.shape) for name, port in signature.inputs.items()}
            return clues_for(self.module, signature) if self.has_graph else stated

        return {
            key: shapes_to_try(clues(signature), batch, length, has_loops=False)[:_MAX_SHAPE_TRIALS]
            for key, signature in self.distinct_signatures.items()
        }

    def locate(self, complaints: tuple[Complaint, ...]) -> tuple[Blocker, ...]:
        if any(traits.is_list_or_array_op(each.op) for each in complaints):
            complaints = tuple(each for each in complaints if each.op != "Identity")  # it only hands a list on
        named = [
            replace(each, cause=Cause.UNKNOWN) if each.cause is Cause.CUSTOM and traits.is_custom(each.op) else each
            for each in complaints
        ]
        return locator.unique(locator.Locator(self.nodes).locate(named))

    def list_ops(self) -> tuple[Blocker, ...]:
        return locator.unique(at_node(node, Cause.LIST) for node in self.nodes if traits.is_list_or_array_op(node.op))

    def blockers(
        self, complaints: tuple[Complaint, ...], stopped: str | None, takes_lists: bool = False
    ) -> tuple[Blocker, ...]:
        """If the tool stopped early, a scan adds what it would surely have named."""
        found = list(self.locate(complaints))
        if stopped:
            found += () if takes_lists else self.list_ops()
            found += (at_node(n, Cause.UNKNOWN) for n in self.nodes if not n.bodies and traits.is_custom(n.op))
        return locator.unique(found)
