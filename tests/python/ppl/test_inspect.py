"""Reading a model's structure."""

import numpy as np
import pytest

from ebbtide import ppl
from ebbtide.ppl import distributions as dist
from ebbtide.ppl.contrib.control_flow import scan
from ebbtide.ppl.infer.inspect import get_model_relations


def model(y):
    mu = ppl.sample("mu", dist.Normal(ppl.param("centre", 0.0)))
    tau = ppl.sample("<tau>", dist.HalfNormal())
    with ppl.plate("rows", 3):
        theta = ppl.deterministic("theta", mu + ppl.sample("z", dist.Bernoulli(0.5)))
        ppl.sample("y", dist.Normal(theta, tau), obs=y)
    scan(lambda _, x: (None, ppl.sample("w", dist.Normal(x, tau))), None, y)


def test_relations():
    relations = get_model_relations(model, (np.zeros(3),))
    parents = {name: set(found) for name, found in relations["sample_sample"].items() if found}
    assert parents == {"theta": {"mu", "z"}, "y": {"theta", "<tau>"}, "w": {"<tau>"}}
    assert relations["sample_param"]["mu"] == ["centre"]
    assert relations["plate_sample"] == {"rows": ["z", "theta", "y"]}
    assert relations["observed"] == ["y"]


def test_a_name_stays_text_in_a_drawing():
    pytest.importorskip("graphviz")
    source = ppl.render_model(model, (np.zeros(3),), render_params=True).source
    assert 'label="<tau>"' in source and source.count("->") == 6
