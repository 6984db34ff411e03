"""The report for programs."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tfrewrite.report.findings import Comparison, Device, Findings, Verification
from tfrewrite.support.diagnostics import Blocker, Repair
from tfrewrite.support.shapes import TensorType

OPTIONAL_KEYS = (
    "smallest_pictures",
    "arena_bytes",
    "ops_to_register",
    "states",
    "quantization",
    "resource_variables",
    "min_runtime",
    "delegation",
    "benchmark",
    "random_nodes",
    "suggested_flags",
    "written",
)
"""A model has these only where they apply."""


def render_json(models: Sequence[Findings]) -> str:
    return json.dumps({"schema": 1, "models": list(map(as_json, models))}, indent=1)


def as_json(model: Findings) -> dict[str, Any]:
    pictures = {name: list(shape) for name, shape in model.smallest_pictures.items()}
    random_nodes = [{"op": op, "name": each.name, "function": each.function} for op, each in model.random_nodes]
    return {
        "path": model.path,
        "status": model.status,
        "target": model.target,
        "inputs": _tensors(model.inputs),
        "outputs": _tensors(model.outputs),
        "rewritten": dict(model.rewritten),
        "unsupported": [_op(op, blockers, op in model.allowed) for op, blockers in model.blockers_by_op.items()],
        "verification": model.verification and _verification(model.verification),
        "warnings": list(model.warnings),
        "repairs": list(map(_repair, model.repairs)),
        "message": model.message,
        **({"smallest_pictures": pictures} if pictures else {}),
        **_device(model.device),
        **({"random_nodes": random_nodes} if random_nodes else {}),
        **({"suggested_flags": list(model.remedy.flags)} if model.remedy else {}),
        **({"written": [{"path": k, "bytes": n} for k, n in model.written.items()]} if model.written else {}),
    }


def _device(device: Device) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if device.ops_to_register is not None:
        found |= {"arena_bytes": device.arena_bytes, "ops_to_register": list(device.ops_to_register)}
    if device.states is not None:
        found["states"] = [{**asdict(each), "shape": list(each.shape)} for each in device.states]
    for key in ("quantization", "resource_variables", "min_runtime", "delegation", "benchmark"):
        if part := getattr(device, key):
            found[key] = json.loads(json.dumps(part, default=asdict))
    return found


def _tensors(types: Mapping[str, TensorType]) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": dtype, "shape": None if shape is None else list(shape)}
        for name, (dtype, shape) in types.items()
    ]


def _op(op: str, blockers: list[Blocker], is_allowed: bool) -> dict[str, Any]:
    first, nodes = blockers[0], list(map(_node, blockers))
    return {
        "op": op,
        "count": len(nodes),
        "reason": first.reason,
        "hint": first.hint,
        "allowed": is_allowed,
        "nodes": nodes,
    }


def _node(blocker: Blocker) -> dict[str, Any]:
    origin, types = blocker.origin, list(map(str, blocker.operands))
    return {"name": origin.name, "function": origin.function, "calls": origin.calls, "types": types}


def _repair(repair: Repair) -> dict[str, Any]:
    return {"op": repair.op, "name": repair.origin.name, "function": repair.origin.function, "action": repair.action}


def _comparison(worst: Comparison) -> dict[str, Any]:
    fields = {key: getattr(worst, key) for key in ("runtime", "signature", "output", "run", "source")}
    return {**fields, "inputs": {name: list(shape) for name, shape in worst.inputs.items()}}


def _verification(verification: Verification) -> dict[str, Any]:
    worst, first = verification.worst, verification.first_difference
    described = first and {"name": first.origin.name, "function": first.origin.function, "op": first.op}
    return {
        **({"first_difference": described} if verification.status == "mismatch" else {}),
        "status": verification.status,
        "runs": verification.runs,
        "max_abs_error": verification.max_abs_error,
        "runtimes": list(verification.runtimes),
        "reached": verification.reached,
        "unreached": list(verification.unreached),
        "worst": worst and _comparison(worst),
        **({} if verification.fp16_error is None else {"fp16_error": verification.fp16_error}),
    }
