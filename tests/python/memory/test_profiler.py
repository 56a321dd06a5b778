import inspect
import json

import numpy as np
import pytest

import ebbtide
import ebbtide.numpy as jnp
from ebbtide.profiler import ProfilerActivity, profile, record_function


def test_rows_by_operation_shape_and_line():
    small, large = jnp.ones(10), jnp.ones((300, 100))
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as recording:
        for x in (small, large, large):
            _, line = jnp.exp(x), inspect.currentframe().f_lineno
    jnp.exp(small)
    rows = recording.key_averages(group_by_input_shape=True)
    (row,) = [row for row in rows if row.key == "exp" and row.input_shapes == [[300, 100]]]
    assert row.count == 2 and row.stack == [f"{__file__}:{line}"]
    assert 2 * large.nbytes <= row.self_cpu_memory_usage < 3 * large.nbytes
    assert large.nbytes <= row.peak_memory_usage < 2 * large.nbytes
    assert [row.count for row in recording.key_averages() if row.key == "exp"] == [3]
    first = rows.table(sort_by="self_cpu_memory_usage", row_limit=1).splitlines()[3]
    assert "exp" in first and "[[300, 100]]" in first and f"test_profiler.py:{line}" in first


def test_kernels_inside_a_program_have_rows():
    with profile() as recording:
        ebbtide.jit(lambda x: jnp.sort(x * 2)[0])(np.ones(500))
    names = [row.key for row in recording.key_averages()]
    assert "compile" in names and "program" in names and any("sort" in name for name in names)


def test_names_stay_text(tmp_path):
    name = 'fit "A"\n\\ é'
    with profile() as recording, record_function(name):
        jnp.ones(100_000)
    (region,) = [row for row in recording.events() if row.key == name]
    assert region.cpu_memory_usage >= 800_000 > region.self_cpu_memory_usage
    assert 'fit "A"\\n' in recording.key_averages().table()
    recording.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert name in [event["name"] for event in events]


def test_misuse_is_named():
    with pytest.raises(RuntimeError, match="CPUs only"):
        profile(activities=[ProfilerActivity.CUDA])
    with profile() as recording:
        with pytest.raises(ValueError, match="already recording"):
            profile().start()
        with pytest.raises(RuntimeError, match="not finished"):
            recording.key_averages()
