"""A process holds a limited number of programs and states, however much it solves."""

import functools
import gc

import jax
import numpy as np
import pytest
from jax.extend.backend import get_backend
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.kernels import compilation
from jaxcfr.runner import programs


def live_programs():
    gc.collect()
    return len(get_backend().live_executables())


@pytest.mark.lengthy
def test_new_shapes_replace_old_ones(monkeypatch):
    monkeypatch.setattr(compilation, "MAX_TRACES", 4)
    monkeypatch.setattr(
        programs, "_programs", functools.lru_cache(1)(programs._programs.__wrapped__)
    )
    counts = []
    for size in range(2, 8):
        table = np.random.default_rng(size).normal(size=(size, 2))
        result = jaxcfr.solve(table, iterations=3)
        assert jaxcfr.nash_conv(result.game, result.policy) == pytest.approx(result.nash_conv)
        counts.append(live_programs())
    assert max(counts) <= counts[0] + 2


def test_a_function_is_traced_again_only_past_the_limit(monkeypatch):
    monkeypatch.setattr(compilation, "MAX_TRACES", 3)
    monkeypatch.setattr(compilation, "_traced", [])
    traces = []
    own, limited = (
        jax.jit(lambda x: traces.append(0)),
        compilation.jit(lambda x: traces.append(len(x))),
    )
    for size in 1, 2, 3, 1, 2, 3, 4, 4, 1:
        own(0.0), limited(np.zeros(size))
    assert traces == [0, 1, 2, 3, 4, 1]


def test_a_trace_outlives_passing_the_limit_inside_it(monkeypatch):
    monkeypatch.setattr(compilation, "MAX_TRACES", 2)
    monkeypatch.setattr(compilation, "_traced", [])
    traces, inner = [], compilation.jit(lambda x: x)
    outer = compilation.jit(lambda x: traces.append(len(x)) or (inner(x), inner(x[1:])))
    for size in 2, 2, 3, 3:
        outer(np.zeros(size))
    assert traces == [2, 3]
