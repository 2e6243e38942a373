"""Settings of XLA's CPU compiler, for `jit(compiler_options=)`. Other devices ignore them."""

from typing import Any

import jax

IS_OLD_XLA = jax.__version_info__ < (0, 11)

# For kernels that take microseconds, which splitting between cores only slows.
ONE_CORE: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# The old XLA's library reductions are slow on short axes, and its new emitters slow to compile.
NO_LIBRARIES: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""} if IS_OLD_XLA else {}
PLAIN_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if IS_OLD_XLA else {}
