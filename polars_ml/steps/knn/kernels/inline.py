"""Options for the small kernels that only other kernels call."""

from typing import Any

from polars_ml.numerics.jit import kernel

# Counting references to a tuple's arrays would cost more than such a kernel's work, and a
# wrapper for Python would take longer to compile than the kernel.
_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}

inlined = kernel(**_OPTIONS)
inlined_roughly = kernel(**_OPTIONS, fastmath={"reassoc", "contract"})
