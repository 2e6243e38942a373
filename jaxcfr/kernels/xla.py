"""All that depends on XLA's version, its flags or JAX's experimental modules.

Everything here serves speed or a fixed rounding. Each function has a plain equivalent, which its
docstring names, and each set of options for `jit(compiler_options=)` may be left empty. A device
ignores the options of other kinds.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, Literal, jaxprs_in_params
from jax.extend.core import JaxprEqn as JaxprEqn

IS_OLD_XLA = jax.__version_info__ < (0, 11)
HAS_PLUGIN = any(map(find_spec, ("jax_plugins", "libtpu")))  # for any accelerator

# For kernels that take microseconds, which splitting between cores only slows.
ONE_CORE: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# For hold'em's hundreds of short kernels. At its highest level LLVM unrolls a row of up to 72
# numbers, and then fails to vectorise it. The schedule that reuses the most memory stays in the
# cache, and the products are too small for threads.
SHORT_ROWS: dict[str, Any] = {
    "xla_backend_optimization_level": 2,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_multi_thread_eigen": False,
}
# The old XLA's library reductions are slow on short axes, and its new emitters slow to compile.
NO_LIBRARIES: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""} if IS_OLD_XLA else {}
PLAIN_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if IS_OLD_XLA else {}
# For the loops that step through lanes of states, whose hundreds of kernels each take milliseconds
# to compile. It includes `ONE_CORE`, and leaves a long reduction as one kernel in place of three.
SHORT_LANES: dict[str, Any] = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
    "xla_llvm_disable_expensive_passes": True,
}
# For work of milliseconds. It compiles two to five times as fast, and runs ten times as slowly or
# worse. A GPU's compiler does not support so low a level.
UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
BRIEF = SHORT_LANES | NO_LIBRARIES | PLAIN_EMITTERS | ({} if HAS_PLUGIN else UNOPTIMISED)

# A GPU's compiler would time rival kernels, which round differently, and so let two processes get
# different bits. With no timing, cuBLAS is a safer choice than Triton.
SAME_BITS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
_TINY = 16

# The operations that `as_one_kernel` can merge. Any that XLA hands to a library would not compile.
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


def is_cpu() -> bool:
    """Whether games are laid out and traced for a CPU. Either choice is correct on any device."""
    # Asking starts JAX's backend, after which the user can no longer make CPU devices.
    return not HAS_PLUGIN or jax.default_backend() == "cpu"


def traced_once(function: _F) -> _F:
    """Trace and lower a kernel once for each shape, however often a program uses it.

    The plain equivalent is the function itself.
    """
    return cast(_F, jax.jit(function))


def materialise(arrays: _T) -> _T:
    """Compute these arrays once, in memory, where XLA would fuse a copy into each reader.

    Fused copies repeat work, defeat vectorisation and can round differently from each other.
    The plain equivalent is `lax.optimization_barrier`.
    """
    if IS_OLD_XLA:
        # This XLA drops barriers before it fuses on a CPU, but it never fuses across a call.
        with set_xla_metadata(inlineable="false"):
            arrays = jax.jit(_identity)(arrays)
    barred: _T = lax.optimization_barrier(arrays)
    return barred


def materialise_on_cpu(arrays: _T) -> _T:
    """`materialise` for a CPU's speed alone. On a GPU an extra kernel costs more than it saves."""
    return materialise(arrays) if is_cpu() else arrays


def settle(array: jax.Array) -> jax.Array:
    """`materialise_on_cpu`, unless the array is too tiny to be worth a kernel."""
    return materialise_on_cpu(array) if array.size >= _TINY else array


def transposed(matrix: jax.Array) -> jax.Array:
    """The transpose, in memory. Left alone, XLA on a CPU would just relabel its layout.

    The plain equivalent is `matrix.T`.
    """
    rows: jax.Array = lax.platform_dependent(
        matrix.T, cpu=lambda x: with_layout_constraint(x, Layout((0, 1))), default=_identity
    )
    return materialise_on_cpu(rows)


def _identity(arrays: _T) -> _T:
    return arrays


def as_one_kernel(function: Callable[[], _T]) -> _T:
    """`function()`, with its loop over tiny arrays compiled into one kernel on a CPU.

    XLA would otherwise start a kernel for each operation. JAX 0.12 merges such a loop by itself,
    and older versions only a very short one.
    """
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


def bind(step: JaxprEqn, *arrays: Any) -> Any:
    """Run one equation of a jaxpr on other inputs, as `jax.core.eval_jaxpr` does."""
    with step.ctx.manager:
        return step.primitive.bind(*arrays, **step.primitive.get_bind_params(step.params))


def is_literal(atom: object) -> bool:
    """Whether an equation's input is a constant, whose value is then its `val`."""
    return isinstance(atom, Literal)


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
