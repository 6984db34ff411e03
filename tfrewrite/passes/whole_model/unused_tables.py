"""Takes a table out of the converter's sight once the repairs have replaced every lookup in it.

Python's loader fills tables through the object graph, which stays as it is. Only the top-level graph changes.
"""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis import tables
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context


def release_tables(module: Module, context: Context) -> bool:
    """Removes the initializers of the tables that nothing looks up any more."""
    needed = list(module.walk())
    lookups = (node for node in needed if node.op.startswith("LookupTable") and not tables.writes_table(node))
    still_read = {table and tables.identity(table) for table in (tables.table_behind(n.inputs[0]) for n in lookups)}
    released = {
        node: contents
        for node in module.graph.walk()
        if "HashTable" in node.op and context.tables and (contents := context.tables.already_read(node))
        if tables.identity(node) not in still_read and None not in still_read
    }
    for node in filter(tables.writes_table, needed):
        if tables.table_behind(node.inputs[0]) in released:
            node.replace_with([])
    for table, contents in released.items():
        if table.body is module.graph:
            _release(module, table, contents, set(needed))
        elif not table.outputs[0].users:
            table.replace_with([None])
    return bool(released)


def _release(module: Module, table: Node, contents: tables.Table, needed: set[Node]) -> None:
    (handle,), b = table.outputs, Builder.replacing(module, table)
    initializers = {tables.outermost_caller(each).name for each in contents.writers if _is_alone(each)}
    for user in list(handle.users):
        if user in needed:
            if handle.dtype == tf.resource and calls.is_call(user):
                # A function that Python can call keeps its arguments. This one is a table that the converter takes.
                unused = b.op("HashTableV2", shared_name="unused", key_dtype=tf.string, value_dtype=tf.int64)
                user.set_inputs([unused if value is handle else value for value in user.inputs])
        elif tables.is_mutable(table):
            continue  # the saver fills it, and the converter does not look there
        elif user.name in initializers and not any(value.users for value in user.outputs):
            user.replace_with([None] * len(user.outputs))
        else:  # a signature that was not selected now fills the table itself
            op = "LookupTableImportV2" if handle.dtype == tf.resource else "InitializeTable"
            columns = (b.constant(each, tf.as_dtype(each.dtype)) for each in (contents.keys, contents.values))
            user.add_controls([b.node(op, handle, *columns)])


def _is_alone(writer: Node) -> bool:
    """Whether the top-level node that runs it has no other effect."""
    inner = (node for body in tables.outermost_caller(writer).bodies for node in body.walk() if not node.bodies)
    return all(node is writer or not calls.has_effects(node) for node in inner)
