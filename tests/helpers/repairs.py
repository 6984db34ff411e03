import numpy as np
from hypothesis import settings

import tfrewrite
from tests.helpers import assert_rewrites, convert, ops_in, trace
from tests.helpers.rule_table import note_comparison
from tfrewrite.targets.common.target import LITERT_RULES

_ERRORS = {rule.name: rule.error for rule in LITERT_RULES}


def examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def f32(*values):
    return np.array(values, np.float32)


def notes_of(graph_def, config, **options):
    return tfrewrite.rewrite(graph_def, config, **options)._candidate.module.notes


def assert_repairs(ops, program, *feeds, shapes=None, error=None, twice=True, **options):
    """The named ops are repaired, and each output stays within the bounds of the rules that it depends on."""
    graph_def, config = trace(program, feeds[0], shapes)
    result = tfrewrite.rewrite(graph_def, config, **options)
    made = result._candidate.module.notes.repairs
    assert ops and set(ops.split()) <= {repair.op for repair in made}
    behind = {name: _repairs_behind(graph_def, name, made) or made for name in config.output_arrays}
    errors = {
        name: max(_ERRORS.get(each.rule, 0) for each in behind[name]) if error is None else error for name in behind
    }
    half = max(errors.values()) / 2
    assert_rewrites(
        graph_def, config, feeds, rtol=half, atol=half, result=result, errors=errors, twice=twice, **options
    )
    for name, repairs in behind.items():
        note_comparison(errors[name], {each.origin for each in repairs})
    return result


def _repairs_behind(graph_def, output, repairs):
    """A repair inside a function counts for every output."""
    inputs, names, pending = {node.name: node.input for node in graph_def.node}, set(), [output]
    while pending:
        if (name := pending.pop().lstrip("^").partition(":")[0]) not in names:
            names.add(name)
            pending += inputs[name]
    return [each for each in repairs if each.origin.function or each.origin.name in names]


def assert_left_alone(program, feed, shapes=None):
    """No rule fires, and none had to."""
    graph_def, config = trace(program, feed, shapes)
    result = assert_rewrites(graph_def, config, [feed])
    assert not result._candidate.module.notes.repairs and not result._candidate.module.notes.warnings
    return convert(result)


def assert_declines(op, reason, program, feed, shapes=None):
    graph_def, config = trace(program, feed, shapes)
    repaired, plain = (tfrewrite.rewrite(graph_def, config, repair_ops=on) for on in (True, False))
    (warning,) = repaired._candidate.module.notes.warnings
    assert warning.startswith(op) and reason in warning
    assert ops_in(repaired.graph_def)[op] == ops_in(plain.graph_def)[op] > 0
