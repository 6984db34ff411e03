import os
import time

import pytest

from tfrewrite.support.isolation import jobs


def test_each_job_is_a_new_child_of_one_server():
    first, second = (jobs.call(os.getpid, seconds=300) for _ in range(2))
    assert len({first, second, os.getpid()}) == 3
    assert jobs.call(os.getppid, seconds=300) == jobs.call(os.getppid, seconds=300) != os.getpid()


def test_crash_and_time_limit_do_not_end_the_server():
    server = jobs.call(os.getppid, seconds=300)
    with pytest.raises(jobs.ChildFailed, match=r"crashed \(Abort"):
        jobs.call(os.abort, seconds=300)
    with pytest.raises(jobs.ChildFailed, match="did not finish"):
        jobs.call(time.sleep, 600, seconds=0.05)
    assert jobs.call(os.getppid, seconds=300) == server


def test_unexpected_exception_is_passed_on():
    with pytest.raises(RuntimeError, match="ValueError"):
        jobs.call(int, "x", seconds=300)


def test_without_fork_a_job_is_a_process_of_its_own(monkeypatch):
    monkeypatch.setattr(jobs, "_CAN_FORK", False)
    assert jobs.call(os.getppid, seconds=300) == os.getpid()


@pytest.mark.slow
def test_onednn_is_off_whatever_the_user_has_set(monkeypatch):
    jobs.stop_server()
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    assert jobs.call(os.getenv, "TF_ENABLE_ONEDNN_OPTS", seconds=300) == "0"
