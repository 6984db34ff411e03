"""Builtin forms for the ops that TFLite lacks, one topic a file."""

from tfrewrite.passes.repairs.rules import (
    audio,
    cells,
    complex_values,
    composites,
    convolutions,
    debugging,
    error_function,
    fourier,
    gradients,
    high_ranks,
    integers,
    sampling,
    slicing,
    small_types,
    suppression,
    transcendental,
    windows,
)
from tfrewrite.passes.rule import RuleSet

# Rules for one op are tried in this order.
TOPICS = (
    audio,
    cells,
    complex_values,
    composites,
    convolutions,
    debugging,
    error_function,
    fourier,
    gradients,
    high_ranks,
    integers,
    sampling,
    slicing,
    small_types,
    suppression,
    transcendental,
    windows,
)
BUILTIN_FORMS = RuleSet(rule for topic in TOPICS for rule in topic.RULES)
