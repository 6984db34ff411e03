import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfrewrite
from tests.helpers import assert_same
from tests.helpers.repairs import assert_repairs
from tests.helpers.running import LiteRunner, convert, run_saved_model
from tfrewrite.frontend.formats import model_writer

KEYS = np.array([7, -3, 2**62, 0, 12, -(2**63)])
NUMBERS = [{"x": np.array(each, np.int64).reshape(-1, 2)} for each in ([*KEYS, 1, 2**63 - 1], [12, 5], [])]
WORDS = [{"x": np.array(each, object)} for each in ([b"pear", b"fig", b"", b"sloe \xc3\xa9"], [b"plum"])]
lookup, v1 = tf.lookup, tf.compat.v1


def saved(folder, held, program, spec=tf.TensorSpec([None, 2], tf.int64, "x"), keys=("serving_default",)):  # noqa: B008
    root = tf.Module()
    root.held = held
    root.serve = tf.function(program, input_signature=[spec])
    tf.saved_model.save(root, folder / "model", dict.fromkeys(keys, root.serve))
    return folder / "model"


def assert_looks_up(path, feeds):
    """In LiteRT, and in TensorFlow once the result is saved."""
    result, wanted = tfrewrite.rewrite(path), run_saved_model(path, feeds)
    model_writer.save(result._candidate.model, path.parent / "result")
    runner = LiteRunner(convert(result))
    for feed, answer, reloaded in zip(feeds, wanted, run_saved_model(path.parent / "result", feeds)):
        assert_same(reloaded, answer, 0, 0)
        assert_same(runner(**{k: v.astype(bytes) if v.dtype == object else v for k, v in feed.items()}), answer)


def run_as_a_server(path, feed, key="serving_default"):
    """Through the top-level graph and its init op, which Python's own loader does not use."""
    with v1.Session(graph=tf.Graph()) as session:
        signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def[key]
        outputs = {name: info.name for name, info in signature.outputs.items()}
        return session.run(outputs, {signature.inputs[name].name: value for name, value in feed.items()})


def static(keys, values, default):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)


def from_file(file, *layout, default=-1, **options):
    return lookup.StaticHashTable(lookup.TextFileInitializer(str(file), *layout, **options), default)


@pytest.mark.slow
def test_integer_keys_from_constants_the_checkpoint_and_a_file(tmp_path):
    (tmp_path / "rates.csv").write_bytes(b"x,0.5,12\r\ny,-1e3,7\r\nz,2,5\r\nunread")
    tables = [
        static(KEYS, np.arange(6), -1),
        static(KEYS[:1], np.array([np.inf], "f"), 0.5),
        static(KEYS, [b"a", b"b", b"c", b"d", b"e", b"f"], b"?"),
        from_file(tmp_path / "rates.csv", tf.int64, 2, tf.float32, 1, vocab_size=3, delimiter=",", default=0.0),
        lookup.experimental.MutableHashTable(tf.int64, tf.float32, [1.0, 2.0]),
        lookup.experimental.DenseHashTable(tf.int64, tf.int64, 9, empty_key=-1, deleted_key=-2),
    ]
    tables[4].insert(KEYS, np.arange(12, dtype="f").reshape(6, 2))
    tables[5].insert(KEYS, KEYS // 2)
    tables[5].remove(KEYS[:1])

    def program(x):
        looped = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tables[0].lookup(y)), (0, x))[1]
        return [looped, *(table.lookup(tf.reshape(x, [-1])) for table in tables), *(table.size() for table in tables)]

    assert_looks_up(saved(tmp_path, tables, program), NUMBERS[:2])


@pytest.mark.slow
def test_string_keys_from_a_file_and_the_checkpoint(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"fig\nsloe \xc3\xa9\nplum\n")
    tables = [
        from_file(tmp_path / "words.txt", tf.string, -2, tf.int64, -1, value_index_offset=2),
        from_file(tmp_path / "words.txt", tf.int64, -1, tf.string, -2, default="?"),
        static([b"pear", b"plum"], [0.5, 2.5], -1.0),
        lookup.experimental.MutableHashTable(tf.string, tf.int32, 4),
        static([b"fig"], [b"ficus"], "none"),
    ]
    tables[3].insert([b"fig"], [8])

    def program(x):
        return [tables[1].lookup(tables[0].lookup(x)), *(table.lookup(x) for table in tables[2:]), tables[0].size()]

    assert_looks_up(saved(tmp_path, tables, program, tf.TensorSpec([None], tf.string, "x")), WORDS)


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.slow
def test_keras_lookup_and_encoding(library, tmp_path):
    x, adapted = library.Input([2], dtype="int64", name="x"), library.layers.IntegerLookup(num_oov_indices=2)
    adapted.adapt(KEYS[:5])
    given = library.layers.IntegerLookup(vocabulary=[12, 7], output_mode="multi_hot")
    outputs = [library.layers.CategoryEncoding(7, output_mode=mode)(adapted(x)) for mode in ("count", "multi_hot")]
    library.Model(x, [*outputs, given(x)]).export(str(tmp_path / "model"))
    assert_looks_up(tmp_path / "model", NUMBERS[:2])


def test_tf1_table_ops_and_assets(tmp_path):
    (tmp_path / "ids.txt").write_text("12\n7\n")
    with v1.Session(graph=tf.Graph()) as session:
        x, ops = v1.placeholder(tf.int64, [None, 2]), tf.raw_ops
        old = ops.HashTable(key_dtype=tf.int64, value_dtype=tf.int64)
        filled = ops.InitializeTable(table_handle=old, keys=KEYS, values=tf.range(6, dtype=tf.int64) * 2)
        new = from_file(tmp_path / "ids.txt", tf.int64, -2, tf.int64, -1)
        y = ops.LookupTableFind(table_handle=old, keys=x, default_value=np.int64(-1)) + 100 * new.lookup(x)
        start = tf.group(filled, v1.tables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y}, start)
    runner = LiteRunner(convert(tfrewrite.rewrite(tmp_path / "model")))
    for feed in NUMBERS:
        assert_same(runner(**feed), run_as_a_server(tmp_path / "model", feed))


def test_a_graph_that_fills_its_own_table():
    def program(x):
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64, shared_name="own")
        tf.raw_ops.LookupTableImportV2(table_handle=table, keys=KEYS, values=KEYS // 3)
        return tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(-1))

    assert_repairs("LookupTableFindV2", program, *NUMBERS)


def test_a_signature_that_is_not_selected_keeps_its_table(tmp_path):
    table = static(KEYS, KEYS // 3, -1)
    path = saved(tmp_path, table, table.lookup, keys=["serving_default", "other"])
    result = tfrewrite.rewrite(path, tfrewrite.GraphImportConfig(saved_model_signature_key="serving_default"))
    model_writer.save(result._candidate.model, tmp_path / "result")
    wanted = run_as_a_server(path, NUMBERS[0], "other")
    assert_same(run_as_a_server(tmp_path / "result", NUMBERS[0], "other"), wanted)
    assert_same(LiteRunner(convert(result))(**NUMBERS[0]), wanted)


def warning_of(path):
    (warning,) = tfrewrite.rewrite(path)._candidate.module.notes.warnings
    return warning


def test_a_table_that_the_model_writes_is_left(tmp_path):
    table = lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def program(x):
        table.insert(x, table.lookup(x) + 1)
        return x

    assert "writes its table as it runs" in warning_of(saved(tmp_path, table, program))


@pytest.mark.parametrize(
    ("text", "reason"), [("1\n\n2\n", "line 2 is empty"), ("1\n1\n", "two values"), ("1\nx\n", "cannot be read")]
)
def test_a_file_that_tensorflow_refuses_is_named(text, reason, tmp_path):
    (tmp_path / "ids.txt").write_text("1\n")
    table = from_file(tmp_path / "ids.txt", tf.int64, -2, tf.int64, -1)
    path = saved(tmp_path, table, table.lookup)
    (path / "assets" / "ids.txt").write_text(text)
    assert reason in warning_of(path)


def test_no_file_but_an_asset_is_read(tmp_path):
    (tmp_path / "ids.txt").write_text("1\n")
    with v1.Session(graph=tf.Graph()) as session:
        x, table = v1.placeholder(tf.int64, [None]), tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        start = tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=table, filename=str(tmp_path / "ids.txt"), key_index=-2, value_index=-1
        )
        y = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(0))
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y}, start)
    assert "not among the model's assets" in warning_of(tmp_path / "model")


def test_columns_of_a_file_are_read_as_tensorflow_reads_them(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"fig\r\t10\r\npl\rum\t20\npear\t30\r")
    table = from_file(tmp_path / "words.txt", tf.string, 0, tf.int32, 1, value_index_offset=5)
    path = saved(tmp_path, table, table.lookup, tf.TensorSpec([None], tf.string, "x"))
    words = np.array([b"fig\r", b"fig", b"pl\rum", b"plum", b"pear"])
    assert LiteRunner(convert(tfrewrite.rewrite(path)))(x=words)["output_0"].tolist() == [15, -1, 25, -1, 35]


def test_size_of_a_table_that_is_filled_at_run_time_is_a_scalar():
    def program(x):
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.string, shared_name="sized")
        tf.raw_ops.LookupTableImportV2(table_handle=table, keys=x, values=tf.constant(["a", "b"]))
        return tf.raw_ops.LookupTableSizeV2(table_handle=table)

    assert_repairs("LookupTableSizeV2", program, {"x": KEYS[:2]}, shapes={"x": [2]})
