"""Scales, random outputs, and the ids of quantized models."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import floats, trace
from tfrewrite.support.config.options import Options
from tfrewrite.verification.agreement import agreement
from tfrewrite.verification.comparison import Tolerance, usual_scale
from tfrewrite.verification.measurement import errors_of

X = {"x": floats(2, 2)}


def agrees(got, wanted):
    got, wanted = np.float32(got), np.float32(wanted)
    return not Tolerance(Options()).compare(got, wanted, usual_scale([wanted]), False).fault


def error_of(got, wanted, name="y"):
    (error,), _ = errors_of(*([{name: np.float32(each)} for each in side] for side in (got, wanted)))
    return error


@pytest.mark.quick
def test_quantized_error_is_held_against_the_spread():
    wanted = 100 + floats(8, 1, 5)
    assert error_of(wanted + 0.01, wanted).error == pytest.approx(0.01, rel=0.2)
    assert not error_of(np.full_like(wanted, 100), wanted).follows_input
    assert (
        error_of(2 * wanted, wanted, "logits").best_class == 1 and error_of(-wanted, wanted, "logits").best_class == 0
    )


@pytest.mark.quick
def test_each_output_has_its_own_scale():
    logits = 10 * floats(4, 500)
    assert agrees(logits + 5e-5 * np.abs(logits).max(), logits) and not agrees(logits + 0.02, logits)
    assert agrees(logits * 1.0001e-6, logits * 1e-6) and not agrees(logits * -1e-6, logits * 1e-6)
    for share in (0.01, 0.9):
        masked = np.where(np.arange(500) < 500 * share, -1e9, logits)
        assert error_of([masked + 0.1], [masked]).error < 0.05 and error_of([masked + 9], [masked]).error > 0.25
    assert agrees([-np.inf, 1], [-np.inf, 1]) and not agrees([np.finfo("f").min, 1], [-np.inf, 1])


@pytest.mark.quick
def test_padding_does_not_count_as_agreement():
    wanted = np.pad(np.arange(1, 9).reshape(4, 2), [(0, 0), (0, 60)])
    one_wrong = wanted.copy()
    one_wrong[0, 1] = 30_000
    assert agreement([(one_wrong[:, :9], wanted)], True) == (3, 4, "sequences")
    for is_decoded in (True, False):
        assert agreement([(wanted * 2, wanted)], is_decoded).agreeing == 0


@pytest.mark.slow
def test_quantized_decoder_is_judged_by_its_sequences():
    def decoder(weights):
        def program(x):
            def step(state, _):
                logits = tf.matmul(state[0], weights)
                return tf.gather(floats(64, 64), token := tf.argmax(logits, 1)), token * 1000

            return tf.transpose(tf.scan(step, tf.range(5), (x, tf.zeros(tf.shape(x)[:1], tf.int64)))[1])

        report = tfrewrite.rewrite(
            *trace(program, {"x": floats(2, 64)}, {"x": [None, 64]}), quantize="dynamic_range"
        ).report
        assert report.verification["max_abs_error"] == 0
        return report

    weights = floats(64, 65)[:, :64].copy()
    assert decoder(weights).ok
    weights[0] += 1e3  # sets each column's scale, and adds the same to every logit
    assert "of its sequences" in decoder(weights).message


def noisy(scale=1.0, offset=0.0, seed=None):
    return trace(lambda x: (x + offset, scale * tf.random.uniform(tf.shape(x), seed=seed)), X)


@pytest.mark.slow
def test_random_model_gets_a_verdict_for_each_output():
    report = tfrewrite.rewrite(*noisy(), verify=True).report
    assert report.ok and report.warnings[-1].startswith("Output 'Identity_1' is random")
    for wrong, output in (
        (noisy(offset=1.0), "'Identity'"),
        (noisy(scale=9.0), "'Identity_1'"),
        (noisy(scale=0.0), "throughout"),
    ):
        assert output in tfrewrite.verify(noisy()[0], tfrewrite.rewrite(*wrong, target="lists")).message


@pytest.mark.slow
def test_dropout_that_is_off_is_compared_by_value():
    def model(factor):
        feed = {**X, "training": True}
        return trace(lambda x, training: tf.cond(training, lambda: tf.nn.dropout(x, 0.5), lambda: x * factor), feed)

    statuses = [
        tfrewrite.verify(model(1.0)[0], tfrewrite.rewrite(*model(f), target="lists")).status for f in (1.0, 1.01)
    ]
    assert statuses == ["ok", "mismatch"]


@pytest.mark.slow
def test_seeded_sequence_that_litert_repeats_is_a_mismatch():
    assert tfrewrite.rewrite(*noisy(seed=1)).report.ok
    report = tfrewrite.rewrite(*noisy(seed=1), repair_ops=False).report
    assert report.status == "mismatch" and "repeats its random numbers" in report.message
