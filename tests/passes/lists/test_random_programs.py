"""CONTRIBUTING.md has the long mode."""

import os
import zlib
from collections import Counter

import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, seed, settings

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, assert_same, convert, trace
from tests.helpers.programs import programs
from tfrewrite.passes.loops import attention, chunks, independent_trips

COUNT = int(os.environ.get("TFREWRITE_PROGRAMS", "12"))


def answers_of(graph_def, outputs, feeds):
    """The feeds that the original accepts, each with its answer."""
    run = GraphRunner(graph_def, outputs)
    for feed in feeds:
        try:
            yield feed, run(**feed)
        except tf.errors.InvalidArgumentError:
            continue


def compare(program, tally):
    graph_def, config = trace(program, program.feeds()[0], program.shapes)
    answers = list(answers_of(graph_def, config.output_arrays, program.feeds()))
    turn = zlib.crc32(repr(program).encode()) % 8
    assert_agrees(graph_def, config, answers, turn, tally)
    assert_agrees(*trace(program, program.feeds()[0], program.shapes, lowered=True), answers, (turn + 4) % 8, tally)
    tally.update({"programs": 1, "runs": len(answers), "runs that the original rejects": 4 - len(answers)})


def assert_agrees(graph_def, config, answers, turn, tally):
    """TensorFlow compiles XlaDynamicUpdateSlice for each new shape, so most turns run the other form there."""
    result = tfrewrite.rewrite(graph_def, config, target="lists", repair_ops=True, enable_dynamic_update_slice=turn < 2)
    assert result.report.ok, (str(result.report), result.report.warnings)
    runners = [] if turn == 1 else [GraphRunner(result.graph_def, config.output_arrays)]
    if turn in (1, 2) and answers:
        runners.append(LiteRunner(convert(result)))
        tally["in LiteRT"] += 1
    for feed, wanted in answers:
        for run in runners:
            assert_same(run(**feed), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_random_programs_answer_as_the_original(monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNK", 2)  # so that short lists end on both sides of a chunk's edge
    monkeypatch.setattr(chunks, "LONG_CHUNK", 3)
    monkeypatch.setattr(chunks, "WIDE_ROW", 2)
    monkeypatch.setattr(attention, "WIDE_ROW", 2)
    monkeypatch.setattr(independent_trips, "BLOCK_ELEMENTS", 4)
    tally = Counter()

    @seed(int(os.environ.get("TFREWRITE_SEED", "0")))
    @settings(
        max_examples=COUNT,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs)
    def check(program):
        compare(program, tally)

    check()
    print(dict(tally))
    assert tally["runs"] > 2 * tally["programs"]
