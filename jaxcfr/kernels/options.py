"""Settings of XLA's compiler, for `jit(compiler_options=)`. Each device ignores the others'."""

from typing import Any

import jax

IS_OLD_XLA = jax.__version_info__ < (0, 11)

# For kernels that take microseconds, which splitting between cores only slows.
ONE_CORE: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# The old XLA's library reductions are slow on short axes, and its new emitters slow to compile.
NO_LIBRARIES: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""} if IS_OLD_XLA else {}
PLAIN_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if IS_OLD_XLA else {}

# A GPU's compiler would time rival kernels, which round differently, and so let two processes get
# different bits. With no timing, cuBLAS is a safer choice than Triton.
SAME_BITS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
