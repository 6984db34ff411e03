"""Workarounds for faults of the TFLite converter and of LiteRT."""

from tfrewrite.passes.context import Pass
from tfrewrite.passes.litert import (
    approximations,
    broadcasts,
    complex_bitcasts,
    empty_operands,
    empty_reverse,
    fusions,
    gathered_casts,
    lost_sizes,
    special_values,
    zero_products,
)
from tfrewrite.passes.litert.empty_outputs import copy_empty_outputs
from tfrewrite.passes.litert.infinities import hide_infinite_constants
from tfrewrite.passes.litert.loop_copies import copy_moved_loop_variables
from tfrewrite.passes.litert.loop_results import separate_loop_results
from tfrewrite.passes.litert.loop_shapes import make_resizing_loops_dynamic
from tfrewrite.passes.litert.zero_buffers import hide_zero_buffers
from tfrewrite.passes.repairs.repairer import mark_as_guarded
from tfrewrite.passes.rule import RuleSet

TOPICS = (
    broadcasts,
    lost_sizes,
    fusions,
    empty_operands,
    empty_reverse,
    zero_products,
    gathered_casts,
    complex_bitcasts,
    approximations,
    special_values,
)
WORKAROUND_RULES = RuleSet(rule for topic in TOPICS for rule in topic.RULES)
WORKAROUND_PASSES = (
    Pass(gathered_casts.protect_narrowing_casts, when=lambda c: c.options.narrow_float64 and not c.rules),
    Pass(hide_infinite_constants, when=lambda context: context.minds_float_edges and context.can.has("BITCAST")),
    Pass(hide_zero_buffers, when=lambda context: context.optimizes_loops),
    Pass(copy_empty_outputs),
    Pass(make_resizing_loops_dynamic),
    Pass(copy_moved_loop_variables),
    Pass(separate_loop_results, keeps_facts=True),
    Pass(mark_as_guarded, when=lambda context: context.minds_float_edges, keeps_facts=True),
)
