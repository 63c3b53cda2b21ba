"""Linear algebra, as in the array API standard. Axes before the last two are batch axes."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.ops.decompositions import cholesky, eigh, eigvalsh, qr, svd, svdvals
from tfdsl.ops.manipulation import matrix_transpose
from tfdsl.ops.matrices import det, diagonal, inv, matrix_power, slogdet, solve, trace
from tfdsl.ops.norms import matrix_norm, vector_norm
from tfdsl.ops.products import cross, matmul, outer, tensordot, vecdot
from tfdsl.ops.ranks import matrix_rank, pinv

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


_wrap_exports(globals())
