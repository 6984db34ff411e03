"""Whole models: Keras layers, tables from files, the interface, refusals and hints."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, convert_saved_model, ops_in, run_saved_model, trace
from tests.helpers.command import counts, run_json, save_program
from tests.helpers.text import as_bytes, strings
from tfrewrite.passes.text.rules import patterns
from tfrewrite.support.diagnostics import Declined
from tfrewrite.verification import text as verified_text

TEXT = tf.TensorSpec([None], tf.string)
CORPUS = ["The cat sat on the mat.", "the dog, the cat!", "Un été à Paris", "a b c d"]
FEEDS = [{"x": strings(texts)} for texts in (CORPUS, ["", "  THE   cat's  été?", "unknown", "cat"], [""])]


def save(folder, root, program, spec=TEXT):
    tf.saved_model.save(root, str(folder), signatures=tf.function(program).get_concrete_function(spec))
    return folder


def assert_answers_alike(source, folder, feeds):
    """The SavedModel that is written loads, and converts with the stock converter."""
    config = tfrewrite.GraphImportConfig.from_flags(saved_model_signature_key="serving_default")
    tfrewrite.rewrite(source, config, text_as_bytes=True, verify=False, target="lists", repair_ops=True).save(folder)
    converted = LiteRunner(flatbuffer := convert_saved_model(folder))
    loaded = run_saved_model(folder, list(map(as_bytes, feeds)))
    for feed, wanted, in_tensorflow in zip(feeds, run_saved_model(source, feeds), loaded):
        for got in (in_tensorflow, converted(**as_bytes(feed))):
            assert_same({k: verified_text.as_strings(v) if v.dtype == np.uint8 else v for k, v in got.items()}, wanted)
    return flatbuffer


def adapted(layer):
    layer.adapt(CORPUS)
    return layer


@pytest.mark.slow
def test_keras_3_layers(tmp_path):
    layers, source = keras.layers, keras.Input((), dtype="string")
    ids = layers.StringLookup(vocabulary=["the", "cat"], num_oov_indices=3, mask_token="")(source)
    outputs = {
        "count": adapted(layers.TextVectorization(output_mode="count", ngrams=(1, 3)))(source),
        "ids": ids,
        "words": layers.StringLookup(vocabulary=["a", "b", "été"], invert=True)(ids),
    }
    spec = tf.TensorSpec([None], tf.string, "x")
    keras.Model(source, outputs).export(tmp_path / "in", input_signature=[spec], verbose=False)
    assert_answers_alike(tmp_path / "in", tmp_path / "out", FEEDS)


@pytest.mark.slow
def test_keras_2_layers(tmp_path):
    root = tf.Module()
    root.layers = {
        "int": adapted(tf_keras.layers.TextVectorization(output_sequence_length=5)),
        "tf_idf": adapted(tf_keras.layers.TextVectorization(output_mode="tf_idf", standardize=None)),
    }
    source = save(tmp_path / "in", root, lambda x: {name: layer(x) for name, layer in root.layers.items()})
    assert_answers_alike(source, tmp_path / "out", FEEDS)


@pytest.mark.slow
def test_tables_from_an_asset_and_from_the_checkpoint(tmp_path):
    (tmp_path / "words.txt").write_text(
        "the\ncat\nété\n" + "long" * 5000 + "\n" + "".join(f"w{n}\n" for n in range(2000))
    )
    root, index = tf.Module(), tf.lookup.TextFileIndex
    file = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    root.ids = tf.lookup.StaticHashTable(file, -1)
    root.scores = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])
    root.scores.insert(["cat", "the"], [[1.0, 2.0], [3.0, 4.0]])
    root.prefix = tf.Variable("> ")

    def program(x):
        words = tf.strings.split(x).values
        return {"ids": root.ids.lookup(words), "scores": root.scores.lookup(words), "echo": root.prefix + x}

    flatbuffer = assert_answers_alike(
        save(tmp_path / "in", root, program), tmp_path / "out", [*FEEDS, {"x": strings(["w1999 " + "long" * 5000])}]
    )
    assert len(flatbuffer) < 400_000  # a padded vocabulary would take 40 MB


@pytest.mark.slow
def test_hashing_of_integers_needs_no_flag(tmp_path):
    root = tf.Module()
    root.bucket = tf.function(lambda x: {"y": tf.strings.to_hash_bucket_fast("id" + tf.as_string(x), 1000)})
    feed = {"x": np.array([0, -5, 2**40], np.int64)}
    source = save(tmp_path / "in", root, lambda x: root.bucket(x), tf.TensorSpec([None], tf.int64))
    result = tfrewrite.rewrite(source, verify=False, target="lists", repair_ops=True)
    result.save(tmp_path / "out")
    (wanted,) = run_saved_model(source, [feed])
    assert_same(LiteRunner(convert(result))(**feed), wanted)
    assert_same(tf.saved_model.load(str(tmp_path / "out")).bucket(feed["x"]), wanted)


def test_without_the_flag_text_that_leaves_the_model_stays_strings():
    graph_def, config = trace(lambda n: tf.strings.upper(tf.as_string(n)), {"n": np.zeros(1, np.int32)})
    assert ops_in(tfrewrite.rewrite(graph_def, config).graph_def)["StringUpper"] == 1


@pytest.mark.slow
def test_a_blocked_model_is_told_of_the_flag_and_then_verified(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.strings.lower(x), x=TEXT)
    code, report = run_json(model)
    assert code == 1 and "--text_as_bytes" in report["unsupported"][0]["hint"]
    np.savez(tmp_path / "given.npz", x=np.array(["Given TEXT", "É"]))
    code, report = run_json(model, "--text_as_bytes", f"--verify_inputs={tmp_path / 'given.npz'}")
    assert code == 0 and report["verification"]["runs"]
    assert report["inputs"] == [{"name": "x", "dtype": "uint8", "shape": [None, None]}]
    assert report["outputs"] == [{"name": "y", "dtype": "uint8", "shape": [None, None]}]


@pytest.mark.slow
def test_another_pattern_is_refused_by_name_and_still_runs_in_tensorflow(tmp_path):
    def program(x):
        return tf.strings.upper(tf.strings.regex_replace(tf.strings.lower(x), "c[a-z]*t", "_"))

    model = save_program(tmp_path / "m", program, x=TEXT)
    code, report = run_json(model, "--text_as_bytes", f"--output={tmp_path / 'out'}")
    assert (code, counts(report)) == (1, {"StaticRegexReplace": 1})
    assert "c[a-z]*t" in report["unsupported"][0]["reason"]
    (answer,) = run_saved_model(tmp_path / "out", [as_bytes({"x": strings(["a Cat", ""])})])
    assert verified_text.as_strings(answer["y"]).tolist() == [b"A _", b""]


@pytest.mark.parametrize(
    "pattern", ["", "a*", "^a", "a$", "ab+", "a|bc", "a|b+", "[a][b]", r"\bx", "a{2}", "(?i)ab", "(ab)+"]
)
def test_patterns_without_a_form(pattern):
    with pytest.raises(Declined, match="neither a literal nor a class"):
        patterns.parse(pattern.encode(), 60)


@pytest.mark.slow
def test_verification_finds_a_word_that_a_table_has_lost(tmp_path):
    def saved(name, words):
        root = tf.Module()
        root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, [1, 2, 3]), 9)
        return save_program(tmp_path / name, lambda x: root.table.lookup(tf.strings.split(x).values), root, x=TEXT)

    original = saved("original", ["quokka", "numbat", "wombat"])
    result = tfrewrite.rewrite(saved("other", ["quokka", "numbat", "wombaT"]), text_as_bytes=True)
    assert tfrewrite.verify(original, result).status == "mismatch"


def test_generated_text_is_varied():
    rng = np.random.default_rng(0)
    texts = [verified_text.sentence(rng, [b"word"]) for _ in range(70)]
    assert {b"", b"word"} <= set(texts) and not all(map(bytes.isascii, texts))
    for part in (b"WORD", b"word,", b"  ", b"zyxqv"):
        assert any(part in each for each in texts), part
