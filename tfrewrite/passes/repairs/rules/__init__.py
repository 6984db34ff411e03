"""Builtin forms for the ops that TFLite lacks, one topic a file."""

from tfrewrite.passes.repairs.rules import (
    aliases,
    audio,
    bits,
    cells,
    complex_values,
    composites,
    convolutions,
    debugging,
    einsum,
    error_function,
    fourier,
    gradients,
    high_ranks,
    integers,
    other_types,
    sampling,
    slicing,
    suppression,
    transcendental,
    windows,
)
from tfrewrite.passes.rule import RuleSet

# Rules for one op are tried in this order.
TOPICS = (
    aliases,
    audio,
    bits,
    cells,
    complex_values,
    composites,
    convolutions,
    debugging,
    einsum,
    error_function,
    fourier,
    gradients,
    high_ranks,
    integers,
    sampling,
    slicing,
    suppression,
    transcendental,
    windows,
    other_types,  # last: it takes what no rule of the op's own has taken
)
BUILTIN_FORMS = RuleSet(rule for topic in TOPICS for rule in topic.RULES)
