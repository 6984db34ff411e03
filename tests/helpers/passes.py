"""One pass on one small graph, judged by the printed IR. Nothing here converts or runs a model."""

import textwrap

import tensorflow as tf

from tests.helpers.rewriting import trace
from tfrewrite.cli.converter_flags import options_from
from tfrewrite.driver.passes import context_for
from tfrewrite.driver.plan import settle
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir.model import Model
from tfrewrite.ir.printer import print_body
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.context import Pass
from tfrewrite.passes.runner import run_passes
from tfrewrite.support.config.import_config import GraphImportConfig


def module_of(program, lowered=False, **specs):
    """A spec is a TensorSpec, or the shape of a float32 input."""
    specs = {name: each if isinstance(each, tf.TensorSpec) else tf.TensorSpec(each) for name, each in specs.items()}
    feed = {name: spec.dtype.as_numpy_dtype(0) for name, spec in specs.items()}
    graph_def, config = trace(program, feed, {name: spec.shape for name, spec in specs.items()}, lowered)
    module = import_model(Model(graph_def), config)
    update_facts(module)
    return module


def context_with(**options):
    return context_for(Model(None), settle(GraphImportConfig(), options_from(options)))


def run(module, *passes, context=None):
    """Which of the passes changed the module."""
    changes = []
    run_passes(module, map(Pass, passes), context or context_with(), lambda _, changed, __: changes.append(changed))
    return changes


def printed(module):
    return print_body(module.graph, shows_names=False)


def assert_prints(module, text):
    assert printed(module) == textwrap.dedent(text).strip()


def ops_of(module):
    return [node.op for node in module.walk()]
