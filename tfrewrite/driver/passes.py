"""The passes, in their order."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfrewrite.driver.plan import Plan
from tfrewrite.frontend.exporter import finish
from tfrewrite.frontend.formats import destinations, model_writer
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir.analysis.tables import Tables
from tfrewrite.ir.analysis.variables import Checkpoint
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module
from tfrewrite.ir.printer import print_body
from tfrewrite.passes.bounds.integers import narrow_int64, narrow_interface
from tfrewrite.passes.bounds.stage import bound_sizes
from tfrewrite.passes.cleanup.randomness import note_random_nodes
from tfrewrite.passes.cleanup.sizes import fold_sizes
from tfrewrite.passes.context import Context, Pass
from tfrewrite.passes.control_flow.branches import cases_to_ifs, fold_constant_branches
from tfrewrite.passes.control_flow.fixed_batch import pin_batch
from tfrewrite.passes.control_flow.shape_check import validate_shapes
from tfrewrite.passes.legacy import upgrade_legacy
from tfrewrite.passes.lists.constants import expand_list_constants
from tfrewrite.passes.lists.ragged import unwrap_ragged_rows
from tfrewrite.passes.lists.stage import decide_lists, drop_fusion_marks, inline_calls_with_lists, lower_lists
from tfrewrite.passes.litert.assertions import keep_assertions
from tfrewrite.passes.litert.empty_constants import fold_empty_tensors
from tfrewrite.passes.litert.empty_operands import guard_empty_operands
from tfrewrite.passes.litert.padding import pad_empty_tensors
from tfrewrite.passes.litert.random_seeds import unseed_random_ops
from tfrewrite.passes.loops.attention import read_caches
from tfrewrite.passes.loops.backward import trim_backward_steps
from tfrewrite.passes.loops.caches import grow_caches
from tfrewrite.passes.loops.chunks import chunk_long_chunks, chunk_loops
from tfrewrite.passes.loops.common_batch import settle_batches
from tfrewrite.passes.loops.final_sizes import presize_lists
from tfrewrite.passes.loops.parallel_loops import merge_loops
from tfrewrite.passes.loops.steps import inline_calls_in_loops, simplify_steps
from tfrewrite.passes.loops.tapes import replay_tapes
from tfrewrite.passes.repairs.repairer import guard, repair, repair_before_lists, repair_last
from tfrewrite.passes.repairs.rules.complex_values import inline_complex_calls
from tfrewrite.passes.rule import RuleSet
from tfrewrite.passes.runner import run_passes
from tfrewrite.passes.speed.attention import simplify_attention
from tfrewrite.passes.speed.shared_shapes import inline_layers, share_shapes
from tfrewrite.passes.stablehlo import has_modules, raise_modules, refine_modules
from tfrewrite.passes.streaming.stage import stream
from tfrewrite.passes.text.stage import lower_text
from tfrewrite.passes.unrolling.rows import split_rows
from tfrewrite.passes.unrolling.unroller import inline_single_steps, unroll
from tfrewrite.passes.whole_model.duplicate_variables import read_restored_duplicates
from tfrewrite.passes.whole_model.float64 import narrow_float64
from tfrewrite.passes.whole_model.replacements import apply_replacements, replace_what_cannot_run
from tfrewrite.passes.whole_model.unused_tables import release_tables
from tfrewrite.support import progress
from tfrewrite.support.config.user_functions import load


def _optimizes(context: Context) -> bool:
    return context.optimizes_loops


def _repairs(context: Context) -> bool:
    return bool(context.rules)


def _speeds_up(context: Context) -> bool:
    return _optimizes(context) and _repairs(context)


def _streams(context: Context) -> bool:
    return bool(context.options.stream_frames)


def _unrolls(context: Context) -> bool:
    return not context.can.loops


def _needs_fixed_sizes(context: Context) -> bool:
    return not context.can.dynamic_shapes


_NOTE_RANDOM = Pass(note_random_nodes, needs_facts=False)
_PIN_BATCH = Pass(pin_batch, when=lambda context: not context.can.dynamic_shapes, needs_facts=False)

PASSES = (
    _PIN_BATCH,
    Pass(upgrade_legacy, needs_facts=False),
    Pass(drop_fusion_marks, needs_facts=False),
    Pass(expand_list_constants, needs_facts=False),
    Pass(inline_calls_with_lists, needs_facts=False),
    Pass(inline_calls_in_loops, when=_optimizes, needs_facts=False),
    Pass(cases_to_ifs, needs_facts=False),
    Pass(fold_constant_branches, when=lambda context: context.config.constant_inputs, keeps_facts=True),
    Pass(validate_shapes, keeps_facts=True),
    _NOTE_RANDOM,
    Pass(apply_replacements, when=lambda context: context.options.replacements),
    Pass(raise_modules, when=_repairs),
    Pass(refine_modules, keeps_facts=True),
    Pass(read_restored_duplicates, keeps_facts=True),
    Pass(unwrap_ragged_rows),
    Pass(unseed_random_ops, when=_repairs),
    Pass(repair_before_lists, when=_repairs),
    Pass(lower_text, when=lambda context: context.options.text_as_bytes or context.rules),
    Pass(narrow_float64, when=lambda context: context.options.narrow_float64),
    Pass(presize_lists, when=_needs_fixed_sizes),
    Pass(stream, when=_streams, needs_facts=False),
    Pass(fold_sizes, when=lambda context: _unrolls(context) or not context.can.dynamic_shapes),
    Pass(fold_constant_branches, when=_unrolls, keeps_facts=True),
    Pass(decide_lists, keeps_facts=True),
    Pass(settle_batches, when=_optimizes),
    Pass(grow_caches, when=_optimizes),
    Pass(merge_loops, when=_optimizes),
    Pass(simplify_steps, when=_optimizes),
    Pass(replay_tapes, when=_optimizes),
    Pass(trim_backward_steps, when=_optimizes),
    Pass(chunk_loops, when=_optimizes),
    Pass(chunk_long_chunks, when=_optimizes, needs_facts=False),
    Pass(read_caches, when=_optimizes, needs_facts=False),
    Pass(lower_lists),
    Pass(inline_complex_calls, when=_repairs),
    Pass(inline_layers, when=_speeds_up),
    Pass(simplify_attention, when=_speeds_up),
    Pass(repair, when=_repairs),
    Pass(guard, when=lambda context: context.minds_float_edges),
    Pass(release_tables, when=_repairs, needs_facts=False),
    Pass(inline_single_steps, when=_streams),
    Pass(unroll, when=_unrolls),
    Pass(split_rows, when=lambda context: _unrolls(context) or _streams(context)),
    Pass(bound_sizes, when=_needs_fixed_sizes),
    Pass(narrow_interface, when=lambda context: context.can.interface_types),
    Pass(narrow_int64, when=lambda context: not context.can.int64),
    Pass(repair, when=lambda c: _repairs(c) and (_unrolls(c) or _streams(c) or _needs_fixed_sizes(c))),
    Pass(keep_assertions, when=lambda context: _repairs(context) and context.can.resizing_loops),
    Pass(fold_empty_tensors, when=_repairs),
    Pass(pad_empty_tensors, when=_repairs),
    Pass(guard_empty_operands, when=_repairs),
    Pass(share_shapes, when=_speeds_up),
    Pass(repair_last, when=_repairs),
)
"""The target's own passes follow."""

_TO_RUN_IN_TENSORFLOW = (
    *(each for each in PASSES if each.run in (upgrade_legacy, validate_shapes, read_restored_duplicates)),
    Pass(replace_what_cannot_run, when=lambda context: context.options.replacements),
)
_FOR_TRACED_RULES = (inline_calls_with_lists, cases_to_ifs, decide_lists, chunk_loops, chunk_long_chunks, lower_lists)


def imported(model: Model, plan: Plan) -> Module:
    """The model as it is, but for what the import flags say. It is a fresh module, which the caller may use up."""
    module = _import(model, plan)
    # A cut drops the object graph, through which alone TensorFlow restores both duplicates.
    duplicates = Pass(read_restored_duplicates, when=lambda _: module.has_new_interface, keeps_facts=True)
    run_passes(
        module,
        [_PIN_BATCH, Pass(validate_shapes, keeps_facts=True), _NOTE_RANDOM, duplicates],
        context_for(model, plan),
    )
    finish(module)
    return module


def for_analysis(model: Model, plan: Plan, module: Module) -> Module:
    """`module`, or where it holds JAX's modules, a copy that shows their ops and what they demand of sizes."""
    if not has_modules(module):
        return module
    opened = Pass(lambda module, context: raise_modules(module, context, keeps_demands=True))
    run_passes(module := imported(model, plan), [opened], context_for(model, plan))
    return module


def with_stand_ins(model: Model, plan: Plan) -> Module | None:
    """The model as it is, with the user's replacements for the ops that TensorFlow cannot run. None if it has none."""
    if not plan.options.replacements:
        return None
    run_passes(module := _import(model, plan), _TO_RUN_IN_TENSORFLOW, context_for(model, plan))
    finish(module)
    return module if any(repair.op in load(plan.options.replacements) for repair in module.notes.repairs) else None


def raised(model: Model, plan: Plan) -> Module:
    """The model with functional control flow, in a form that a TF1 session can load."""
    module = _import(model, plan)
    module.has_new_interface = model.saved_model is not None  # it is loaded without its object graph
    run_passes(module, _TO_RUN_IN_TENSORFLOW, context_for(model, plan))
    return module


def rewrite(model: Model, plan: Plan) -> Module:
    with _without_collection():
        module = _import(model, plan)
        _run(
            module,
            (*PASSES, *plan.target.passes),
            context_for(model, plan),
            [*model_writer.files_of(model), *plan.reads],
        )
        finish(module)
    return module


def _import(model: Model, plan: Plan) -> Module:
    return import_model(model, plan.config, plan.options.default_to_single_batch)


def context_for(model: Model, plan: Plan) -> Context:
    config, options, target = plan.config, plan.options, plan.target
    repairs = bool(target.runner) if options.repair_ops is None else options.repair_ops
    checkpoint = Checkpoint(model.saved_model) if model.saved_model else None
    return Context(
        config,
        options,
        plan.can,
        rules=target.rules if repairs else RuleSet(),
        checkpoint=checkpoint,
        tables=Tables(model, checkpoint, options.time_limit),
        traced_passes=tuple(each for each in PASSES if each.run in _FOR_TRACED_RULES),
    )


def _run(module: Module, passes: Sequence[Pass], context: Context, reads: list[Path]) -> None:
    numbers = itertools.count()

    def dump(name: str) -> None:
        if context.options.dump_ir:
            file = Path(context.options.dump_ir, f"{next(numbers):02}_{name}.txt")
            text = f"# {destinations.SIGNED}\n{print_body(module.graph)}\n"
            destinations.write_files({file: text.encode()}, reads, unnamed=[file])

    def after(done: Pass, changed: bool, seconds: float) -> None:
        progress.log(f"pass {done.name}: {seconds * 1000:.0f} ms, {'changed' if changed else 'no change'}\n")
        dump(done.name)

    dump("import")
    run_passes(module, passes, context, after)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python's collector would walk the growing graph again and again, and find little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
