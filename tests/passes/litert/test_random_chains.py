"""Hunts for faults of the converter, of LiteRT and of shape inference. CONTRIBUTING.md has the long mode."""

import os

import pytest

from tests.helpers.chain_runs import faults_in

COUNT, FIRST = int(os.environ.get("TFREWRITE_CHAINS", "100")), int(os.environ.get("TFREWRITE_SEED", "0"))
BUNDLE = 25


@pytest.mark.slow
def test_random_chains_answer_as_the_original():
    seeds, faults = range(FIRST, FIRST + COUNT), []
    for start in range(0, COUNT, BUNDLE):
        for fault in faults_in(seeds[start : start + BUNDLE]):
            print(fault, flush=True)
            faults.append(fault)
    assert not faults


def test_gelu_before_a_relu():
    assert not faults_in([2426, 4798])
