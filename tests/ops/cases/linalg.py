"""Matrices. Inputs are well conditioned, so that 16-bit floats can be compared too."""

import tfdsl as td
from tests.ops.rows import (
    ANY,
    bools,
    case,
    complexes,
    failure,
    floats,
    ints,
    rejection,
)
from tfdsl import DTypeError, ShapeError

SQUARE = floats("a b b", "r + 9 * np.eye(b)")
ONE = floats("b b", "r + 9 * np.eye(b)")
# Only one triangle is read, so the source itself must make the matrix Hermitian.
HERMITIAN = "x + td.conj(x).mT"
REAL = {"admits": td.Inexact, "xla": td.Floating}

CASES = [
    case("td.linalg.diagonal(x)", "a b", x="a b b", admits=ANY),
    case("td.linalg.diagonal(x, offset=1)", "a-1", x="a a", empty=False),
    case("td.linalg.diagonal(x, offset=-d)", "b-d", x="b b", empty=False),
    case("td.linalg.diagonal(x)", "_", x="b a"),
    case("td.linalg.diagonal(x, offset=9)", "0", x="2 3"),
    case("td.linalg.trace(x)", "c", x="c a b", admits=td.Numeric),
    case("td.linalg.trace(x, offset=-1, dtype=td.Int32)", "", x=bools("3 3"), dtype=td.Int32),
    case("td.linalg.det(x)", "a", x=SQUARE, **REAL),
    case("td.linalg.slogdet(x)", ("a", "a"), x="a b b", **REAL),
    case("td.linalg.inv(x)", "a b b", x=SQUARE, **REAL),
    case("td.linalg.solve(x, y)", "a b c", x=SQUARE, y="b c", **REAL),
    case("td.linalg.solve(x, y)", "a b", x=SQUARE, y="b"),
    *(
        case(f"td.linalg.{call}", shape, f"ref.{call}", x=x, y=y, **keywords)
        for call, shape, x, y, keywords in [
            ("solve_triangular(x, y)", "a b c", SQUARE, "b c", {"admits": td.Inexact}),
            (
                "solve_triangular(x, y, trans='T', lower=True)",
                "b",
                ONE,
                "b",
                {"admits": td.Inexact},
            ),
            ("solve_triangular(x, y, trans=2, unit_diagonal=True)", "b d", "b b", "b d", {}),
            ("cho_solve((x, True), y)", "a b c", SQUARE, "a b c", {"admits": td.Inexact}),
            ("cho_solve((x, False), y)", "b", ONE, "b", {}),
        ]
    ),
    # Eigenvalues have no set order, and eigenvectors no set phase.
    case(
        "td.sum(td.sin(td.linalg.eigvals(x)), axis=-1)",
        "a",
        x=complexes("a b b"),
        xla=(),
    ),
    case(
        "td.linalg.eig(x).eigenvectors * td.linalg.eig(x).eigenvalues[None] ** 2 "
        "@ td.linalg.inv(td.linalg.eig(x).eigenvectors)",
        "b b",
        "x @ x",
        x="b b",
        dtype=td.Complex64,
        xla=(),
    ),
    case("td.linalg.matrix_power(x, 2)", "a b b", x="a b b", admits=td.Numeric),
    case("td.linalg.matrix_power(x, 5)", "a a", x="a a"),
    case("td.linalg.matrix_power(x, 0)", "a b b", x="a b b"),
    case("td.linalg.matrix_power(x, -1)", "a b b", x=SQUARE),
    case(
        "td.linalg.cholesky(x)",
        "2 2",
        "[[np.nan, 0], [np.nan, np.nan]]",
        x=floats("2 2", "-np.eye(2)"),
        gradient=False,
    ),
    case(f"td.linalg.cholesky({HERMITIAN})", "a b b", x=SQUARE, admits=td.Inexact),
    case(f"td.linalg.cholesky({HERMITIAN}, upper=True)", "a b b", x=SQUARE),
    case(
        "td.linalg.qr(x)", ("a b+1 b", "a b b"), "ref.signed_qr(x)", x="a b+1 b", admits=td.Inexact
    ),
    case("td.linalg.qr(x)", ("a _", "_ b"), "ref.signed_qr(x)", x="a b", empty=False),
    case("td.matmul(*td.linalg.qr(x, mode='complete'))", "b a", "x", x="b a", gradient=False),
    case(
        f"td.linalg.eigh({HERMITIAN})",
        ("a b", "a b b"),
        "ref.signed_eigh(x + np.conj(x).mT)",
        x=floats("a b b", "np.round(r * 16) / 16"),
        admits=td.Inexact,
    ),
    case(f"td.linalg.eigvalsh({HERMITIAN})", "a b", x="a b b", admits=td.Inexact),
    case(
        "td.linalg.svd(x, full_matrices=False)",
        ("a b+1 b", "a b", "a b b"),
        "ref.signed_svd(x)",
        x="a b+1 b",
        **REAL,
    ),
    case(
        "td.linalg.svd(x, full_matrices=False)", ("a _", "_", "_ b"), "ref.signed_svd(x)", x="a b"
    ),
    case(
        "(lambda u, s, vh: u * s[None] @ vh[:a])(*td.linalg.svd(x))",
        "a a+2",
        "x",
        x="a a+2",
        gradient=False,
    ),
    case("td.linalg.svdvals(x)", "a 2", x="a 2 3", **REAL),
    case("td.linalg.pinv(x)", "c b a", x="c a b", **REAL),
    case("td.linalg.pinv(x, rtol=1e-3)", "b a", x=floats("a b", "r[:1]"), gradient=False),
    case("td.linalg.matrix_rank(x)", "c", x="c a b", dtype=td.Int32, **REAL),
    case(
        "td.linalg.matrix_rank(x, rtol=t)",
        "2",
        x=floats("2 2 2", "np.diag([1, 0.1])"),
        t=floats("2", "[0.5, 0.01]"),
        dtype=td.Int32,
    ),
    case("td.linalg.vector_norm(x, axis=1)", "a", x="a b", admits=td.Inexact),
    case("td.linalg.vector_norm(x, keepdims=True)", "1 1", x="a b"),
    case("td.linalg.vector_norm(x)", "", x=floats("a", "0")),
    *(
        case(f"td.linalg.vector_norm(x, axis=0, ord={order})", "b", x="a b")
        for order in (0, 1, 3, -1.5, "np.inf", "-np.inf")
    ),
    case("td.linalg.matrix_norm(x)", "c", x="c a b", admits=td.Inexact),
    *(
        case(f"td.linalg.matrix_norm(x, ord={order}, keepdims=True)", "a 1 1", x="a 2 3")
        for order in ("'nuc'", 1, -1, 2, -2, "np.inf", "-np.inf")
    ),
]

REJECTIONS = [
    rejection(
        "td.linalg.solve_triangular(x, y)",
        ShapeError,
        'Cannot solve "a a" for "b": the sizes a and b differ',
        x="a a",
        y="b",
    ),
    rejection(
        "td.linalg.cho_solve(x, x)",
        TypeError,
        "The first argument of cho_solve must be (factor, lower), "
        "as in (td.linalg.cholesky(a), True)",
        x="a a",
    ),
    rejection(
        "td.linalg.inv(x)",
        ShapeError,
        'Cannot apply inv to "a b": the matrix must be square',
        x="a b",
    ),
    rejection(
        "td.linalg.det(x)", ShapeError, 'Cannot apply det to "a": it needs at least 2 axes', x="a"
    ),
    rejection(
        "td.linalg.solve(x, y)",
        ShapeError,
        'Cannot solve "a b b" for "a b": the sizes b and a differ',
        "For a batch of vectors, index it with [..., None].",
        x="a b b",
        y="a b",
    ),
    rejection(
        "td.linalg.solve(x, y)",
        ShapeError,
        'Cannot solve "a b b" for "c b 1": the batch axes "a" and "c" differ',
        x="a b b",
        y="c b 1",
    ),
    rejection(
        "td.linalg.matrix_power(x, -1)",
        DTypeError,
        "Cannot apply matrix_power to Int32: it takes floats or complex numbers",
        "Convert it first, with td.astype(x, td.Float32).",
        x=ints("a a"),
    ),
    rejection(
        "td.linalg.qr(x, mode='r')",
        ValueError,
        'The mode of qr must be "reduced" or "complete" (got \'r\')',
        x="a a",
    ),
    rejection(
        "td.linalg.pinv(x, rtol=t)",
        ShapeError,
        'Cannot apply pinv to "a b b" with the rtol "b": the sizes b and a differ on axis -1',
        x="a b b",
        t="b",
    ),
    rejection(
        "td.linalg.vector_norm(x, ord='fro')",
        ValueError,
        "The ord of vector_norm must be a number (got 'fro')",
        x="a",
    ),
    rejection(
        "td.linalg.matrix_norm(x, ord=3)",
        ValueError,
        'The ord of matrix_norm must be "fro", "nuc", or 1, 2 or inf of either sign (got 3)',
        x="a a",
    ),
]

FAILURES = [
    failure(
        "td.linalg.solve_triangular(x, x)",
        "solve_triangular failed: the matrix is singular: its diagonal has a zero",
        x=floats("2 2", "[[1, 1], [1, 0]]"),
    ),
    failure("td.linalg.inv(x)", "inv failed: Input is not invertible.", x=floats("2 2", "0")),
    failure(
        "td.linalg.solve(x, x)",
        "solve failed: Input matrix is not invertible.",
        x=floats("2 2", "0"),
    ),
]
