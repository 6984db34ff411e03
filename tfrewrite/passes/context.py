"""What a pass is, and what it is told besides the module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.analysis.tables import Tables
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.module import Module
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options


@dataclass(frozen=True)
class Context:
    config: GraphImportConfig = field(default_factory=GraphImportConfig)
    options: Options = field(default_factory=Options)
    can: Capabilities = Capabilities()
    rules: RuleSet = field(default_factory=RuleSet)
    """Empty where repairs are off."""
    checkpoint: Checkpoint | None = None
    tables: Tables | None = None
    sizes: Sizes | None = None
    traced_passes: tuple[Pass, ...] = ()
    """What the graph of a traced rule goes through before it is spliced in."""

    @property
    def optimizes_loops(self) -> bool:
        return self.can.resizing_loops if self.options.optimize_loops is None else self.options.optimize_loops

    @property
    def minds_float_edges(self) -> bool:
        """Whether repairs see to NaN, infinity, and vast and tiny numbers. An integer model has none of those."""
        return bool(self.rules) and self.can.floats


@dataclass(frozen=True)
class Pass:
    run: Callable[[Module, Context], bool]
    """Returns whether it changed the graph."""
    when: Callable[[Context], object] = lambda context: True
    needs_facts: bool = True
    """Whether shapes must be inferred before it."""
    keeps_facts: bool = False
    """Whether the facts are still complete after its changes."""

    @property
    def name(self) -> str:
        return self.run.__name__
