"""A process that has imported TensorFlow and never used it, so that it can fork a clean child for each job."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import select
import shutil
import signal
import socket
import sys
import tempfile
import traceback
import types
from pathlib import Path
from typing import NamedTuple, NoReturn

CALL, RESULTS, LOG = "call", "results", "log"
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Request(NamedTuple):
    folder: Path
    module: str
    seconds: float | None


class Raised(NamedTuple):
    """An exception that the job let through."""

    error: BaseException | None
    """The exception itself, if it is one of this package's."""
    text: str


def serve(client: socket.socket, is_in_job: bool = False, leftovers: str | None = None) -> NoReturn:
    """Answers each request with the job's exit code, or None if it ran out of time.

    However the client ends, its socket closes. The job is then killed and `leftovers` is removed.
    """
    try:
        if not is_in_job and os.getsid(0) != os.getpid():  # Ctrl-C is the client's to handle
            os.setsid()
        for name in _ENDING_SIGNALS:
            signal.signal(getattr(signal, name), signal.SIG_DFL)
        _redirect(os.devnull)
        with client.makefile("rb") as requests:
            while True:
                request = pickle.load(requests)
                for module in ("tensorflow", request.module):
                    importlib.import_module(module)
                client.sendall(pickle.dumps(_supervise(request, client, not is_in_job)))
    finally:
        if leftovers:
            shutil.rmtree(leftovers, ignore_errors=True)
        os._exit(0)


def _supervise(request: Request, client: socket.socket, makes_group: bool) -> int | None:
    ended, alive = os.pipe()
    job = os.fork()
    if not job:
        try:
            client.close()
            if makes_group:
                os.setpgid(0, 0)
            run_job(request.folder)
        finally:
            os._exit(1)
    os.close(alive)
    ready = select.select([ended, client.fileno()], [], [], request.seconds)[0]
    os.close(ended)
    if ended not in ready:
        os.kill(job, signal.SIGKILL)
        with contextlib.suppress(OSError):  # a job may have started jobs of its own
            os.killpg(job, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(job, 0)[1])
    if client.fileno() in ready:
        shutil.rmtree(request.folder, ignore_errors=True)
        raise EOFError
    return code if ready else None


def run_job(folder: Path) -> NoReturn:
    """Stores each value as the function yields it, so that a crash loses only the last."""
    from tfrewrite.support.diagnostics import Error

    _redirect(str(folder / LOG))
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with (folder / RESULTS).open("wb") as results:
        try:
            with (folder / CALL).open("rb") as stream:
                directory, function, args = pickle.load(stream)
            os.chdir(directory)
            answer = function(*args)
            for value in answer if isinstance(answer, types.GeneratorType) else [answer]:
                pickle.dump(value, results)
                results.flush()
        except (Error, OSError) as error:
            pickle.dump(Raised(error, ""), results)
        except Exception:
            pickle.dump(Raised(None, traceback.format_exc()), results)
    sys.stderr.flush()
    os._exit(0)


def _redirect(path: str) -> None:
    with open(os.devnull, "rb") as nothing, open(path, "ab") as log:
        os.dup2(nothing.fileno(), 0)
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
