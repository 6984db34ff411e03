"""Keras files of every age. The reference is the prediction of the model that was saved."""

import json
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.api._v1.keras import layers as v1_layers

import tfrewrite
from tests.helpers import floats
from tests.helpers.command import assert_refused, run_cli
from tests.helpers.running import run_saved_model

X = floats(2, 5, 3)
LAYERS = """
from tensorflow import keras
from keras.layers import Layer

class Scale(Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * self.gain

def cube(x):
    return x * x * x
"""


def sequence_model(package, *layers):
    return package.Sequential([package.Input((5, 3), name="x"), *layers, package.layers.Dense(2)])


def assert_predicts(file, wanted, **flags):
    tfrewrite.rewrite(file, target="lists", **flags).save(out := file.parent / "out")
    (name,) = tf.saved_model.load(out).signatures["serving_default"].structured_input_signature[1]
    np.testing.assert_allclose(*run_saved_model(out, [{name: X}])[0].values(), wanted, atol=1e-5)


def unzipped(model, folder):
    model.save(file := folder.with_suffix(".keras"))
    shutil.unpack_archive(file, folder, "zip")
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
def test_what_only_training_needs_never_stops_a_load(tmp_path):
    model = sequence_model(keras, keras.layers.GRU(4, kernel_regularizer="l2"))
    model.compile("adam", lambda a, b: a - b)
    config = unzipped(model, tmp_path / "m") / "config.json"
    edit(config, '"Orthogonal"', '"OrthogonalInitializer"')
    edit(config, '"module": "keras.regularizers", "class_name": "L2"', '"module": "mine", "class_name": "Mine"')
    assert_predicts(config.parent, model(X))


@pytest.mark.parametrize("layers", ["layers", "_layer_checkpoint_dependencies"])
@pytest.mark.slow
def test_keras_2_archive_from_windows(tmp_path, layers):
    folder = unzipped(model := sequence_model(tf_keras, tf_keras.layers.LSTM(4)), tmp_path / "m")
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        for path in ("lstm/cell", "dense"):
            file.move(f"layers/{path}", f"{layers}/{path}".replace("/", "\\"))
        del file["layers"]
    assert_predicts(tmp_path / shutil.make_archive(tmp_path / "windows", "zip", folder), model(X))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.slow
def test_cudnn_layers(tmp_path, kind):
    old = tf_keras.layers.Bidirectional(getattr(v1_layers, f"CuDNN{kind}")(4))
    plain = sequence_model(tf_keras, tf_keras.layers.Bidirectional(getattr(tf_keras.layers, kind)(4)))
    (model := sequence_model(tf_keras, old)).set_weights([floats(*each.shape) / 2 for each in model.get_weights()])
    model.save(tmp_path / "m.h5")
    plain.load_weights(tmp_path / "m.h5")  # Keras's documented way from the one layout to the other
    assert_predicts(tmp_path / "m.h5", plain(X))


@pytest.mark.parametrize(("package", "weights"), [(tf_keras, "best.h5"), (keras, "model.weights.h5")])
@pytest.mark.slow
def test_json_beside_its_weights(tmp_path, package, weights):
    model = sequence_model(package, package.layers.Conv1D(2, 2))
    (tmp_path / "model.json").write_text(model.to_json(), "utf-8-sig")
    assert_refused(run_cli(tmp_path / "model.json"), "a model and no weights")
    model.save_weights(tmp_path / weights)
    for name in ("model.json", weights):
        assert_predicts(tmp_path / name, model(X))


def test_keras_1_is_named(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs.update(keras_version="1.2.2", model_config=json.dumps({"class_name": "Sequential", "config": []}))
    assert_refused(run_cli(tmp_path / "m.h5"), "Keras 1", "save it again")


@pytest.mark.parametrize(("package", "name"), [(keras, "m.keras"), (tf_keras, "m.h5"), (tf_keras, "m.keras")])
@pytest.mark.slow
def test_the_users_own_layers(tmp_path, package, name):
    (source := tmp_path / "my_layers.py").write_text(LAYERS)
    exec(LAYERS[LAYERS.index("class") :], own := {"Layer": package.layers.Layer, "__name__": "my_layers"})
    model = sequence_model(package, own["Scale"](name="loud"), package.layers.Activation(own["cube"]))
    model.save(file := tmp_path / name)
    assert_refused(run_cli(file), "'loud'", "'Scale'", "--custom_objects")
    assert_predicts(file, model(X), custom_objects=source)
    assert_predicts(file, model(X), custom_objects=own)


@pytest.mark.parametrize(("package", "name"), [(keras, "m.keras"), (keras, "m.h5"), (tf_keras, "m.h5")])
def test_a_lambda_runs_only_if_it_is_trusted(tmp_path, package, name):
    model = sequence_model(package, package.layers.Lambda(lambda x: tf.tanh(x), name="squash"))
    model.save(file := tmp_path / name)
    (empty := tmp_path / "nothing.py").touch()
    for flags in ([], [f"--custom_objects={empty}"]):
        assert_refused(run_cli(file, *flags), "Lambda layer 'squash'", "--trust_keras_code")
    assert_predicts(file, model(X), trust_keras_code=True)


def save_for_tfjs(folder, model):
    """Sorted by name, in two shards, and the kernels in float16."""
    entries, data = [], b""
    for weight in sorted(model.weights, key=lambda each: each.name):
        name = "/".join(part for part in weight.name.removesuffix(":0").split("/") if "_cell" not in part)
        entries.append({"name": name, "shape": list(weight.shape), "dtype": "float32"})
        if name.endswith("kernel"):
            entries[-1]["quantization"] = {"dtype": "float16"}
            weight.assign(weight.numpy().astype(np.float16).astype(np.float32))
        data += weight.numpy().astype(np.float16 if name.endswith("kernel") else np.float32).tobytes()
    (folder / "a.bin").write_bytes(data[:33])
    (folder / "b.bin").write_bytes(data[33:])
    manifest = [{"paths": ["a.bin", "b.bin"], "weights": entries}]
    topology = {**json.loads(model.to_json()), "keras_version": "tfjs-layers 1.3.1"}
    (folder / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    return folder / "model.json"


@pytest.mark.slow
def test_tensorflow_js_layers_model(tmp_path):
    layers = tf_keras.layers
    inner = tf_keras.Sequential([layers.Bidirectional(layers.LSTM(3)), layers.BatchNormalization()])
    file = save_for_tfjs(tmp_path, model := sequence_model(tf_keras, inner))
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        for name in ("model.json", "a.bin", "b.bin"):
            archive.write(tmp_path / name, f"my model\\{name}")
    assert_predicts(tmp_path / "download.zip", model(X))
    assert_refused(run_cli(file, f"--output_file={tmp_path / 'b.bin'}"), "b.bin")
    (tmp_path / "b.bin").write_bytes(b"")
    assert_refused(run_cli(file), "truncated")
    edit(file, '"a.bin"', f'"../{tmp_path.name}/a.bin"')
    assert_refused(run_cli(file), "in its own folder")
