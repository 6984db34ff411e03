import numpy as np
from hypothesis import settings

import tfrewrite
from tests.helpers import assert_rewrites, convert, ops_in, trace
from tfrewrite.targets.common.target import LITERT_RULES


def examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def f32(*values):
    return np.array(values, np.float32)


def notes_of(graph_def, config, **options):
    return tfrewrite.rewrite(graph_def, config, **options)._candidate.module.notes


def assert_repairs(ops, program, *feeds, shapes=None, error=None, **options):
    """The named ops are repaired, and the answers stay within the bounds that their rules state."""
    graph_def, config = trace(program, feeds[0], shapes)
    result = tfrewrite.rewrite(graph_def, config, **options)
    made = result._candidate.module.notes.repairs
    assert set(ops.split()) <= {repair.op for repair in made}
    if error is None:
        error = max(rule.error for rule in LITERT_RULES if rule.name in {repair.rule for repair in made})
    # Half each, since the two tolerances add up.
    return assert_rewrites(graph_def, config, feeds, rtol=error / 2, atol=error / 2, result=result, **options)


def assert_left_alone(program, feed, shapes=None):
    """No rule fires, and none had to."""
    graph_def, config = trace(program, feed, shapes)
    notes = notes_of(graph_def, config)
    assert not notes.repairs and not notes.warnings
    return convert(assert_rewrites(graph_def, config, [feed]))


def assert_declines(op, reason, program, feed, shapes=None):
    graph_def, config = trace(program, feed, shapes)
    (warning,) = notes_of(graph_def, config).warnings
    assert warning.startswith(op) and reason in warning
    repaired, plain = (tfrewrite.rewrite(graph_def, config, repair_ops=on).graph_def for on in (True, False))
    assert ops_in(repaired)[op] == ops_in(plain)[op] > 0
