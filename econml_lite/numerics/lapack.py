"""SciPy's LAPACK routines, kept to one thread on matrices of middling size.

The wheels of NumPy and SciPy each bring their own BLAS threads. After a product in NumPy, its
threads keep the cores spinning, and a threaded SciPy factorisation then takes fifty times as long.
Without these wrappers, OLS on 20,000 x 200 takes nearly three times as long on two cores.
"""

from collections.abc import Callable
from typing import Any

from scipy.linalg import lapack

from .threads import BLAS_IS_HELD, one_thread

LARGE = 2000  # from this size on, the threads repay the wait


def _guarded(routine: Callable[..., Any], threaded_from: int = 64) -> Callable[..., Any]:
    def call(matrix: Any, *args: Any, **options: Any) -> Any:
        if BLAS_IS_HELD.get() or not threaded_from <= len(matrix) < LARGE:
            return routine(matrix, *args, **options)
        with one_thread():
            return routine(matrix, *args, **options)

    return call


dposv = _guarded(lapack.dposv)
dpotrf = _guarded(lapack.dpotrf)
dpotrs = _guarded(lapack.dpotrs)
dpstrf = _guarded(lapack.dpstrf)
dtrcon = lapack.dtrcon
dtrtri = _guarded(lapack.dtrtri)
dtrtrs = _guarded(lapack.dtrtrs, threaded_from=0)
