import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import floats, ints, ops_in
from tests.helpers.repairs import assert_repairs, examples, f32


def scene(seed, *shape, scores=None):
    """On a coarse grid, so that there are equal scores, boxes without area and overlaps right at the threshold."""
    rng = np.random.default_rng(seed)
    boxes = rng.integers(0, 5, (*shape, 4)).astype(np.float32) / 2
    return {"boxes": boxes, "scores": rng.integers(-2, 6, shape).astype(np.float32) / 4 if scores is None else scores}


SCENES = [scene(seed, count) for seed, count in enumerate([30, 4, 1, 0, 60])]


@examples(8)
@given(
    version=st.sampled_from(["", "V2", "V3", "V4", "V5"]),
    limit=st.sampled_from([0, 3, 50]),
    threshold=st.sampled_from([0.5, 0.0, 0.25, 1.0]),
    floor=st.sampled_from([-np.inf, 0.25, 9.0]),
    is_padded=st.booleans(),
)
@pytest.mark.slow
def test_every_version(version, limit, threshold, floor, is_padded):
    settings = {"score_threshold": floor} if version >= "V3" else {}
    settings |= {"pad_to_max_output_size": is_padded} if version >= "V4" else {}
    settings |= {"soft_nms_sigma": 0.0} if version == "V5" else {}

    def program(boxes, scores):
        op = getattr(tf.raw_ops, f"NonMaxSuppression{version}")
        return op(boxes=boxes, scores=scores, max_output_size=limit, iou_threshold=threshold, **settings)

    assert_repairs(f"NonMaxSuppression{version}", program, *SCENES)


def test_settings_that_come_at_run_time():
    def program(boxes, scores, limit, threshold, floor, sigma):
        return tf.image.non_max_suppression_with_scores(boxes, scores, limit, threshold, floor, sigma)

    feeds = [
        {
            **scene(seed, 20, scores=floats(20)),
            "limit": ints(limit),
            "threshold": f32(0.4)[0],
            "floor": floor,
            "sigma": sigma,
        }
        for seed, limit in enumerate([30, 4])
        for floor in f32(-np.inf, 0.2)
        for sigma in f32(0, 0.5)
    ]
    assert_repairs("NonMaxSuppressionV5", program, *feeds)


def test_static_shapes():
    def program(boxes, scores):
        return tf.gather(scores, tf.image.non_max_suppression(boxes, scores, 20))

    assert_repairs("NonMaxSuppressionV3", program, SCENES[0], scene(9, 30), shapes={"boxes": [30, 4], "scores": [30]})


@examples(4)
@given(st.integers(1, 4), st.integers(1, 14), st.sampled_from([-np.inf, 0.5]), *[st.booleans()] * 3)
@pytest.mark.slow
def test_by_class(per_class, total, floor, shares_boxes, pads_per_class, clips):
    def program(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, per_class, total, 0.3, floor, pads_per_class, clips)

    feeds = [
        scene(batch, batch, anchors, 1 if shares_boxes else classes, scores=np.tanh(floats(batch, anchors, classes)))
        for batch, anchors, classes in [(2, 12, 3), (1, 2, 1), (3, 5, 2)]
    ]
    assert_repairs("CombinedNonMaxSuppression", program, *feeds)


def crowd(seed, *shape):
    """So many boxes on so few places that the first candidates run out. Some scores are NaN."""
    feed = scene(seed, *shape)
    feed["scores"][np.random.default_rng(seed).random(shape) < 0.1] = np.nan
    return feed


@pytest.mark.slow
def test_builtin_goes_on_when_its_candidates_run_out():
    def program(boxes, scores, limit, threshold):
        return tf.image.non_max_suppression(boxes, scores, limit, threshold), *tf.raw_ops.NonMaxSuppressionV4(
            boxes=boxes, scores=scores, max_output_size=8, iou_threshold=0.25, score_threshold=0.0
        )

    quarter = np.float32(0.25)
    thresholds = f32(0, 1, quarter, np.nextafter(quarter, 0, dtype="f"), 0.5)
    feeds = []
    for seed, count in enumerate([0, 1, 41, 42, 43, 300, 900]):
        for limit in (0, 8, 2**31 - 1):
            feed = crowd(seed, count)
            feed["boxes"][:, 2:] += 2.5 * (seed % 2)  # all have an area, and most overlap
            feeds += [{**feed, "limit": ints(limit), "threshold": each} for each in thresholds]
    result = assert_repairs("NonMaxSuppressionV3", program, *feeds, error=0)
    assert ops_in(result.graph_def)["TopKV2"] == 2


@pytest.mark.slow
def test_builtin_by_class_goes_on_and_keeps_each_class_within_its_limit():
    def program(boxes, scores, per_class):
        return tf.image.combined_non_max_suppression(boxes, scores, per_class, 12, 0.25, 0.1, clip_boxes=False)

    feeds = []
    for seed, (anchors, classes, kinds) in enumerate([(200, 3, 1), (23, 2, 2), (24, 2, 1), (5, 40, 1), (300, 2, 2)]):
        scores = np.random.default_rng(seed).random((2, anchors, classes), np.float32) ** np.arange(1, classes + 1)
        feed = scene(seed, 2, anchors, kinds, scores=scores.astype(np.float32))
        feeds += [{**feed, "per_class": ints(per_class)} for per_class in (1, 5, 5000)]
    assert_repairs("CombinedNonMaxSuppression", program, *feeds, error=0)


def test_plain_loops_get_no_builtin():
    def program(boxes, scores):
        return (
            tf.image.non_max_suppression(boxes[0, :, 0], scores[0, :, 0], 5, 0.25),
            *tf.image.combined_non_max_suppression(boxes, scores, 2, 5, 0.25),
        )

    feed = scene(0, 2, 12, 1, scores=np.tanh(floats(2, 12, 3)))
    assert not ops_in(assert_repairs("CombinedNonMaxSuppression", program, feed, optimize_loops=False).graph_def)[
        "NonMaxSuppressionV4"
    ]
