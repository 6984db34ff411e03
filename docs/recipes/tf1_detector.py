"""A frozen TF1 detector, which resizes each image and suppresses its boxes in a loop."""

import numpy as np
import tensorflow.compat.v1 as tf
from ai_edge_litert.interpreter import Interpreter

import tfrewrite

rng = np.random.default_rng(0)


def detect(image):
    small = tf.image.resize_bilinear(tf.cast(image[None], tf.float32) / 255, [32, 32])
    cells = tf.reshape(tf.nn.conv2d(small, rng.normal(0, 0.2, (8, 8, 3, 5)).astype("float32"), 8, "VALID"), [-1, 5])
    corners, scores = tf.sigmoid(cells[:, :4]), tf.sigmoid(cells[:, 4])
    boxes = tf.concat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1)
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 4))
    return tf.pad(kept, [[0, 4 - tf.shape(kept)[0]], [0, 0]])


# This stands for your frozen_inference_graph.pb, with Enter, Switch, Merge and TensorArray ops.
tf.disable_control_flow_v2()
with tf.Graph().as_default() as graph:
    images = tf.placeholder(tf.uint8, [None, None, None, 3], "image_tensor")
    tf.identity(tf.map_fn(detect, images, tf.float32), "detection_boxes")
tf.enable_control_flow_v2()

config = tfrewrite.GraphImportConfig.from_flags(input_arrays="image_tensor", output_arrays="detection_boxes")
photos = rng.integers(0, 256, (2, 48, 64, 3), "uint8")
flatbuffer = tfrewrite.to_tflite(graph.as_graph_def(), config, verify_inputs={"image_tensor": photos})

boxes = Interpreter(model_content=flatbuffer).get_signature_runner()(image_tensor=photos)["detection_boxes"]
with tf.Session(graph=graph) as session:
    np.testing.assert_allclose(boxes, session.run("detection_boxes:0", {images: photos}), atol=1e-5)
