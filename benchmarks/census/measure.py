"""Measures which ops, types and ranks the stock converter and LiteRT take, and writes that table for the rules.

python -m benchmarks.census.measure [OP...]
"""

from __future__ import annotations

import json
import multiprocessing
import sys
from collections import defaultdict
from typing import Any

import tensorflow as tf

from benchmarks.census import probes
from benchmarks.census.trials import Trial, judge
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.support import tf_private

TYPES = ("bool", *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")))
TYPES += ("float16", "bfloat16", "float32", "float64")
RANKS = range(5, 10)
# These take no operand to probe them with. The saved model of that probe holds them all.
_AROUND_AN_ASSIGNMENT = ("Const", "NoOp", "Placeholder", "VarHandleOp")

Verdicts = dict[str, dict[str, str]]


def type_choices(attr: Any) -> list[str]:
    allowed = {tf.as_dtype(each).name for each in attr.allowed_values.list.type}
    return [name for name in TYPES if name in allowed or not allowed]


def usual_types(op: str) -> dict[str, str]:
    found = {}
    for attr in tf_private.op_def(op).attr:
        if attr.type == "type":
            is_index = attr.name in ("TI", "Tindices")
            usual = ("int32",) if is_index else ("float32", "int32", "int64", "bool")
            choices = [name for name in usual if name in type_choices(attr)]
            if attr.HasField("default_value") and attr.name in ("T", "Tout", "Tcomplex", "Treal"):
                choices = [tf.as_dtype(attr.default_value.type).name]
            found[attr.name] = choices[0] if choices else tf.as_dtype(attr.allowed_values.list.type[0]).name
    return found


def _trials(op: str) -> dict[str, Trial]:
    usual, own = usual_types(op), probes.TYPED.get(op) or probes.PLAIN[op]
    trials = {"usual": Trial(op, own, usual)}
    for attr in tf_private.op_def(op).attr if op in probes.TYPED else ():
        is_index = attr.type == "type" and usual[attr.name] == "int32" and attr.name != "T"
        for name in type_choices(attr) if attr.type == "type" else ():
            tried = [each._replace(attrs={}) for each in own] if attr.name == "DstT" else own
            trials[f"{attr.name} {name}"] = Trial(op, tried, {**usual, attr.name: name})
            if is_index and name in ("int32", "int64"):
                trials[f"{attr.name} {name} fed"] = Trial(op, own, {**usual, attr.name: name}, attr.name)
    for rank in RANKS if op in probes.RANKED else ():
        trials[f"rank {rank}"] = Trial(op, [make((2,) * rank) for make in probes.RANKED[op]], usual)
    return trials


def _work(ops: list[str], known: Verdicts, alone: set[str], pipe: Any) -> None:
    for op in ops:
        trials = {key: trial for key, trial in _trials(op).items() if key not in known[op]}
        for batch in [{key: trial} for key, trial in trials.items()] if op in alone else [trials]:
            for key, verdict in judge(batch, lambda key, op=op: pipe.send((op, key, None))):
                pipe.send((op, key, verdict))


def measure(ops: list[str]) -> Verdicts:
    """A trial that ends its process has failed, and a new process goes on."""
    known: Verdicts = defaultdict(dict)
    alone: set[str] = set()
    while True:
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_work, args=(ops, known, alone, writer))
        child.start()
        writer.close()
        op, key, verdict = "", "", "not started"
        try:
            while True:
                op, key, verdict = reader.recv()
                if verdict:
                    known[op][key] = verdict
                    print(op, key, verdict.replace("\n", " "), sep="\t", flush=True)
        except EOFError:
            child.join()
        if child.exitcode == 0:
            return known
        if verdict:
            sys.exit(f"The probe after {op} is broken.")
        if key:
            known[op][key] = "crashes"
            print(op, key, "crashes", sep="\t", flush=True)
        else:
            alone.add(op)
        ops = ops[ops.index(op) :]


def _entry(verdicts: dict[str, str]) -> dict[str, Any]:
    """A type counts if it passes wherever int32 or float32 does, and a rank if all lower ones pass."""
    passed: dict[str, Any] = {}
    for attr, name in (key.split() for key in verdicts if key.count(" ") == 1):
        fed, usual_fed = (verdicts.get(f"{attr} {each} fed") for each in (name, "int32"))
        if attr == "rank" and verdicts[f"rank {name}"].partition(":")[0] not in ("ok", "no kernel"):
            passed["rank"] = min(passed.get("rank", int(name)), int(name) - 1)
        elif attr != "rank" and verdicts[f"{attr} {name}"] == "ok" and (fed in (None, "ok") or usual_fed != "ok"):
            passed.setdefault(attr, []).append(name)
    return {key: each if key == "rank" else sorted(each, key=TYPES.index) for key, each in sorted(passed.items())}


def main(ops: list[str]) -> None:
    table = json.loads(builtin_table.FILE.read_text("utf-8")) if ops else {}
    for op, verdicts in measure(ops or [*probes.TYPED, *probes.PLAIN]).items():
        table.pop(op, None)
        if verdicts["usual"] == "ok":
            table[op] = _entry(verdicts)
    if "AssignVariableOp" in table:
        table.update({op: {} for op in _AROUND_AN_ASSIGNMENT})
    lines = (f"{json.dumps(op)}: {json.dumps(entry)}" for op, entry in sorted(table.items()))
    builtin_table.FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
