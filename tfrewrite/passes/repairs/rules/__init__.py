"""Builtin equivalents of the ops that TFLite lacks, one topic a file."""

import importlib
import pkgutil

from tfrewrite.passes.rule import RuleSet

_FIRST = ("layouts", "axes")
"""The others then see only the usual layout, and fewer axes."""
_LAST = ("fake_quantization", "selections", "variables", "detection", "other_types")
"""`other_types` takes what no rule of the op's own has taken."""
_OTHERS = [each.name for each in pkgutil.iter_modules(__path__) if each.name not in (*_FIRST, *_LAST)]

TOPICS = [importlib.import_module(f"{__name__}.{name}") for name in (*_FIRST, *sorted(_OTHERS), *_LAST)]
"""Rules for one op are tried in this order."""

BUILTIN_RULES = RuleSet(rule for topic in TOPICS for rule in topic.RULES)
