"""The rules that compute one string op on bytes, in plain TensorFlow."""

from tfrewrite.passes.rule import RuleSet

RULES = RuleSet(traced=True)
"""Each takes the op's operands, with a Text for each string tensor, and may raise Declined.

It gets the attributes that it names as keywords, strings as bytes. `op` is the op's name, and `seconds` the time limit
for a child process.
"""
