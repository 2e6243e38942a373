"""Compile a loop over tiny arrays into one kernel, where XLA would start one for each operation."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxcfr.kernels.sums import materialise

_T = TypeVar("_T")

# What that one kernel can hold. Anything that XLA would hand to a library fails to compile in it.
_PLAIN = """
    abs add and broadcast_in_dim bitcast_convert_type ceil clamp clz concatenate cond copy cos
    convert_element_type custom_jvp_call div dynamic_slice dynamic_update_slice eq erf exp exp2
    expm1 floor gather ge gt integer_pow iota is_finite jit le log log1p logistic lt max min mul ne
    neg not optimization_barrier or pad population_count pow random_bits random_fold_in random_seed
    random_split random_unwrap random_wrap rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tanh tile transpose unstack while xor
"""
_REDUCTIONS = """
    argmax argmin cummax cummin cumprod cumsum reduce_and reduce_max reduce_min reduce_or
    reduce_prod reduce_sum
"""
_LIBRARY_SIZE = 4096  # a library takes reductions of so many elements


def as_one_kernel(function: Callable[[], _T]) -> _T:
    """`function()`. JAX 0.12 merges such a loop by itself, and older versions only a tiny one."""
    if jax.__version_info__ >= (0, 12):
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()

    def run(*inputs: Any) -> Any:
        return jax.core.eval_jaxpr(traced.jaxpr, inputs)

    # XLA aborts if the kernel has a parameter that nothing reads. So the kernel hands them all to
    # an inner call, and `materialise` keeps XLA from putting constants in their place.
    def merged(*inputs: Any) -> Any:
        inputs = materialise(inputs)
        with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
            return jax.jit(lambda *inputs: jax.jit(run)(*inputs))(*inputs)

    fits = _fits(traced.jaxpr) and all(jnp.size(x) for x in traced.consts)
    # A plain `vmap` would turn its slices into scatters.
    results = (sequential_vmap(merged) if fits else run)(*traced.consts)
    result: _T = jax.tree.unflatten(jax.tree.structure(shapes), results)
    return result


def _fits(jaxpr: Jaxpr) -> bool:
    return all(
        _needs_no_library(step) and all(map(_fits, jaxprs_in_params(step.params)))
        for step in jaxpr.eqns
    )


def _needs_no_library(step: JaxprEqn) -> bool:
    name = step.primitive.name
    inputs: list[Any] = [atom.aval for atom in step.invars]
    if name.startswith("scatter"):  # at a single place, it becomes a slice
        return bool(inputs[1].ndim == 1)
    if name == "dot_general":
        vector, other = sorted(inputs, key=lambda x: x.ndim)
        is_matrix = other.ndim == 2 and min(other.shape) > 1 and other.dtype in (jnp.float32, float)
        return bool(vector.ndim == 1 and (is_matrix or other.size < _LIBRARY_SIZE))
    if name in _REDUCTIONS.split():
        return bool(inputs[0].size < _LIBRARY_SIZE)
    return name in _PLAIN.split()
