import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert_saved_model, floats, run_saved_model
from tests.helpers.repairs import notes_of


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input((None, 3)), keras.layers.Dense(3), keras.layers.Dense(3), keras.layers.SimpleRNN(2)]
    folder = tmp_path_factory.mktemp("twins")
    tf.saved_model.save(keras.Sequential(layers), str(folder))
    return folder


@pytest.mark.slow
def test_serving_call_reads_what_is_restored(saved, tmp_path):
    tfrewrite.rewrite(saved).save(tmp_path / "out")
    feed = {"inputs": floats(2, 4, 3)}
    (wanted,) = run_saved_model(saved, [feed])
    assert_same(run_saved_model(tmp_path / "out", [feed])[0], wanted)
    assert_same(LiteRunner(convert_saved_model(tmp_path / "out"))(**feed), wanted)


@pytest.mark.slow
def test_each_weight_is_reported_once(saved, tmp_path):
    config = tfrewrite.GraphImportConfig()
    assert notes_of(saved, config).rewritten["VarHandleOp"] == 7
    tfrewrite.rewrite(saved).save(tmp_path / "out")
    assert not notes_of(tmp_path / "out", config).repairs
