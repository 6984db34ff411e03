import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import floats, ints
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

    assert_repairs("", program, SCENES[0], scene(9, 30), shapes={"boxes": [30, 4], "scores": [30]})


@examples(4)
@given(st.integers(1, 4), st.integers(1, 14), st.sampled_from([-np.inf, 0.5]), *[st.booleans()] * 3)
def test_by_class(per_class, total, floor, shares_boxes, pads_per_class, clips):
    def program(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, per_class, total, 0.3, floor, pads_per_class, clips)

    feeds = [
        scene(batch, batch, anchors, 1 if shares_boxes else classes, scores=np.tanh(floats(batch, anchors, classes)))
        for batch, anchors, classes in [(2, 12, 3), (1, 2, 1), (3, 5, 2)]
    ]
    assert_repairs("CombinedNonMaxSuppression", program, *feeds)
