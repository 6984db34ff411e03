"""The inside of a job. It talks through files in its folder, which a crash leaves readable."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pickle
import sys
import tempfile
import traceback
import types
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

from tfrewrite.support import progress
from tfrewrite.support.diagnostics import Error

CALL, RESULTS, LOG, STEPS = "call", "results", "log", "steps"
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # loading a model makes many objects and little garbage


class Raised(NamedTuple):
    """An exception that the job let through."""

    error: BaseException | None
    """The exception itself, if it is one of this package's."""
    text: str


def run(folder: Path) -> NoReturn:
    """Stores each value as the function yields it, so that a crash loses only the last."""
    with (folder / LOG).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with (
        (folder / RESULTS).open("wb") as results,
        (folder / STEPS).open("a", 1, "utf-8", "backslashreplace") as steps,
        progress.listening(lambda step: steps.write(f"{json.dumps(step)}\n"), sys.stderr.write),
    ):
        try:
            with (folder / CALL).open("rb") as stream:
                directory, function, args = pickle.load(stream)
            os.chdir(directory)
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            answer = function(*args)
            for value in answer if isinstance(answer, types.GeneratorType) else [answer]:
                _store(value, results)
        except (Error, OSError) as error:
            pickle.dump(Raised(error, ""), results)
        except Exception:
            pickle.dump(Raised(None, traceback.format_exc()), results)
    sys.stderr.flush()
    os._exit(0)


def _store(value: object, results: BinaryIO) -> None:
    start = results.tell()
    try:
        pickle.dump(value, results, pickle.HIGHEST_PROTOCOL)
    except Exception:
        results.truncate(results.seek(start))  # half a value would hide the error that follows
        raise
    results.flush()
