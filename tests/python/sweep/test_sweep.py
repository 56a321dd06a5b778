import concurrent.futures
import functools
import os
import subprocess
import sys

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
sweep = functools.partial(ebbtide.sweep, progress_bar=False)


def model(number):
    if number == 3:
        raise ValueError("diverged")
    return ebbtide.jit(lambda x: jnp.sin(x * number))(jnp.arange(3.0))


@pytest.mark.parametrize("where", ["here", "processes", "threads"])
def test_results_come_in_order_and_failures_are_recorded(where):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        options = {
            "here": {"workers": 1},
            "processes": {"workers": 2},
            "threads": {"executor": pool},
        }
        results = sweep(lambda n: model(n), range(8), **options[where])
    (failure,) = results.failures
    assert results[3] is failure and failure.error == "ValueError: diverged"
    assert "test_sweep.py" in failure.traceback
    for number in (0, 1, 2, 4, 5, 6, 7):
        assert np.asarray(results[number]).tobytes() == np.asarray(model(number)).tobytes()


def test_a_worker_that_dies_takes_only_its_item():
    results = sweep(lambda n: os._exit(9) if n == 2 else n, range(6), workers=2)
    assert "exit code 9" in results.pop(2).error and results == [0, 1, 3, 4, 5]


KILLED_ONCE = """
import os, signal, ebbtide

def work(item):
    if item["n"] == 4 and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    print(item["n"], flush=True)
    return ebbtide.numpy.asarray(item["n"]) * 2

items = [{"n": n, "tags": {"a", "b", "c"}} for n in range(7)]
print(*ebbtide.sweep(work, items, "saved", workers=1, progress_bar=False))
"""


def test_a_killed_sweep_resumes_with_nothing_done_twice(tmp_path):
    def start(**variables):
        command, env = [sys.executable, "-c", KILLED_ONCE], os.environ | variables
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout

    assert start(DIE="1", PYTHONHASHSEED="1") == "0\n1\n2\n3\n"
    assert start(PYTHONHASHSEED="2") == "4\n5\n6\n0 2 4 6 8 10 12\n"


def test_failures_are_run_again_only_on_request(tmp_path):
    calls = []

    def work(n):
        calls.append(n)
        return 1 / (len(calls) - 1)

    assert len(sweep(work, [0, 1], tmp_path, workers=1).failures) == 1
    assert len(sweep(work, [0, 1], tmp_path, workers=1).failures) == 1
    assert sweep(work, [0, 1], tmp_path, workers=1, retry_failed=True) == [0.5, 1]
    assert calls == [0, 1, 0]


def test_a_directory_of_other_work_is_refused_and_left_alone(tmp_path):
    def scaled(factor):
        return lambda n: factor * n

    ours, notes, broken = tmp_path / "ours", tmp_path / "notes", tmp_path / "broken"
    sweep(scaled(2), [1, 2], ours, workers=1)
    for file in (notes / "notes.txt", broken / "sweep.sqlite"):
        file.parent.mkdir()
        file.write_text("mine, and long enough not to look empty")
    before = {file: file.read_bytes() for file in tmp_path.glob("*/*")}
    for function, items, directory, words in [
        (scaled(3), [1, 2], ours, "another function"),
        (scaled(2), [1, 3], ours, "other items"),
        (scaled(2), [1, 2], notes, "other files"),
        (scaled(2), [1, 2], broken, "cannot be used"),
    ]:
        with pytest.raises(ValueError, match=words):
            sweep(function, items, directory, workers=1)
    assert {file: file.read_bytes() for file in tmp_path.glob("*/*")} == before


def test_a_batch_that_cannot_be_sent_fails_only_the_item_at_fault():
    items = [*range(300), lambda: None, 301]
    with concurrent.futures.ProcessPoolExecutor(2) as pool:
        results = sweep(abs, items, executor=pool)
    assert [failure.index for failure in results.failures] == [300]
    assert results[:300] == items[:300] and results[301] == 301
