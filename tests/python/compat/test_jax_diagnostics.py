"""The calls with which scripts profile and tune JAX."""

import json
import subprocess
import sys

SCRIPT = """
import jax, jax.numpy as jnp, pytest

jax.config.update("jax_compilation_cache_max_size", 1000)
with pytest.raises(NotImplementedError, match="jax_random_seed_offset"):
    jax.config.update("jax_random_seed_offset", 1)
assert jax.devices()[0].memory_stats() is None
policy = jax.checkpoint_policies.save_only_these_names("x")
assert jax.grad(jax.checkpoint(jnp.square, policy=policy))(3.0) == 6

@jax.jit
@jax.profiler.annotate_function
def doubled(x):
    return 2 * x

for step in range(2):
    with jax.profiler.trace("logs"), jax.profiler.StepTraceAnnotation("fit", step_num=step):
        assert doubled(jnp.ones(3)).sum() == 6
        with pytest.raises(RuntimeError, match="already"):
            jax.profiler.start_trace("other")
with pytest.raises(RuntimeError, match="no trace"):
    jax.profiler.stop_trace()
with pytest.raises(NotImplementedError, match="no link"):
    jax.profiler.start_trace("other", create_perfetto_link=True)
"""


def test_each_trace_gets_a_file_of_its_own(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "-m", "ebbtide", "run", "script.py"], cwd=tmp_path, check=True)
    traces = [json.loads(file.read_text()) for file in tmp_path.glob("logs/plugins/profile/*/*")]
    names = [event["name"] for trace in traces for event in trace["traceEvents"]]
    assert len(traces) == 2
    assert {"fit step_num=0", "fit step_num=1", "doubled"} <= set(names)
    assert not (tmp_path / "other").exists()
