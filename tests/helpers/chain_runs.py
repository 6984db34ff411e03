"""Runs many chains as one model, since a conversion costs far more than a chain does."""

import numpy as np

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, trace
from tests.helpers.chains import Chain
from tfrewrite.driver import passes
from tfrewrite.ir.facts import Symbol
from tfrewrite.ir.module import tensor_name
from tfrewrite.support.isolation import jobs

RUNS = 3


def faults_in(seeds):
    """One line for each chain that is wrong. A bundle that fails as a whole is halved."""
    try:
        return jobs.call(_compare, list(seeds), seconds=300)
    except (jobs.ChildFailed, RuntimeError) as failure:
        if len(seeds) > 1:
            return faults_in(seeds[: len(seeds) // 2]) + faults_in(seeds[len(seeds) // 2 :])
        return [_line(_traced(seeds)[0][0], " ".join(str(failure).split("Traceback")[0].split())[:400])]


def _line(chain, fault):
    return f"chain {chain.seed}: {chain.shape} {' '.join(chain.steps)}: {fault}"


def _traced(seeds):
    chains = list(map(Chain, seeds))
    feeds = [{chain.name: chain.value(run) for chain in chains} for run in range(RUNS)]
    program = lambda **inputs: [chain(inputs[chain.name]) for chain in chains]  # noqa: E731
    return chains, feeds, trace(program, feeds[0], {chain.name: chain.shape for chain in chains})


def _compare(seeds):
    chains, feeds, (graph_def, config) = _traced(seeds)
    result = tfrewrite.rewrite(graph_def, config)
    original, converted = GraphRunner(graph_def, config.output_arrays), LiteRunner(convert(result))
    faults = dict(_wrong_facts(result, graph_def, feeds[-1], chains))
    for feed in feeds:
        wanted, got = original(**feed), converted(**feed)
        nudged = [
            original(**{name: x * (1 + step * np.cos(x * 1e3)) for name, x in feed.items()}) for step in (2e-6, -2e-6)
        ]
        for chain, name in zip(chains, config.output_arrays):
            # A Floor or a comparison may tip either way where rounding decides.
            slack = 10 * max(np.abs(each[name] - wanted[name]).max(initial=0) for each in nudged)
            atol = 1e-4 * max(np.abs(wanted[name]).max(initial=0), 1) + slack
            if got[name].shape != wanted[name].shape:
                faults[chain] = f"has shape {got[name].shape}, not {wanted[name].shape}"
            elif np.isfinite(atol) and not np.allclose(got[name], wanted[name], 1e-3, atol):
                faults[chain] = f"is off by {np.abs(got[name] - wanted[name]).max():.3g}"
    return [_line(chain, fault) for chain, fault in faults.items()]


def _wrong_facts(result, graph_def, feed, chains):
    """Every size and small integer that inference claims, symbols included, against a real run."""
    module = passes.imported(result._source.model, result._plan)
    values = [value for node in module.walk() for value in node.outputs]
    real = GraphRunner(graph_def, list(map(tensor_name, values)))(**feed)

    def holds(claims, numbers):
        def actual(claim):
            array = np.asarray(real[tensor_name(claim.value)])
            return int(array) if claim.axis is None else array.shape[claim.axis]

        claimed = [actual(claim) if isinstance(claim, Symbol) else claim for claim in claims]
        return len(claimed) == len(numbers) and all(a in (None, b) for a, b in zip(claimed, numbers))

    for value in values:
        array, fact = np.asarray(real[tensor_name(value)]), value.fact
        if (fact.dims is not None and not holds(fact.dims, array.shape)) or (
            fact.items and not holds(fact.items, array.ravel().tolist())
        ):
            sources = {node.name for node in module.graph.ordered([value.node])}
            yield (
                next((each for each in chains if each.name in sources), chains[0]),
                f"inference is wrong about {value}",
            )
