"""Linear algebra, as in the array API standard. Axes before the last two are batch axes."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.ops.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from tfdsl.ops.manipulation import matrix_transpose
from tfdsl.ops.matrices import det, diagonal, inv, matrix_power, slogdet, solve, trace
from tfdsl.ops.norms import matrix_norm, vector_norm
from tfdsl.ops.products import cross, matmul, outer, tensordot, vecdot
from tfdsl.ops.ranks import matrix_rank, pinv
from tfdsl.ops.triangular import cho_solve, solve_triangular

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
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
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


_wrap_exports(globals())
