"""Python's operators, on tensors, sizes, constants, sequences and the user's classes."""

from tfdsl.mypy.domain.joins import join_all, length_of
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_FLOAT,
    UNKNOWN,
    Array,
    ClassValue,
    DictValue,
    FixedSeq,
    Function,
    Predicate,
    Record,
    Seq,
    TypedFunction,
    UnionValue,
    Unknown,
    Value,
    is_dim,
    is_untyped,
    non_none,
    options_of,
)
from tfdsl.mypy.semantics import host
from tfdsl.mypy.semantics.calls import invoke, member
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.mutation import updated, use_up
from tfdsl.mypy.semantics.numbers import (
    OPERATORS,
    arithmetic,
    is_nonnegative,
    is_number,
    operator_named,
)
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.mypy.semantics.sequences import chain, repeat
from tfdsl.shapes.evidence import note_assumption
from tfdsl.shapes.sizes import Dim, unknown_size

_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}
# A limit on constant folding.
_MAX_TEXT = 10_000


def is_tensor(value: Value) -> bool:
    return isinstance(value, Array) and not value.host


def _is_host(value: Value) -> bool:
    return isinstance(value, Array) and value.host


def _operand(frame: Frame, value: Value) -> Value:
    if isinstance(value, Record) and _is_numpy(value):
        # A NumPy scalar is like an `int`: it takes the dtype of the other operand.
        return unknown_size()
    if is_untyped(value):
        # A value that mypy knows only as `Any` may be a tensor of any shape.
        return Array(open=True, origin=frame.site)
    return frame.state.snapshot(value)


def _on_tensors(frame: Frame, name: str, a: Value, b: Value) -> Value:
    return apply_op(frame, operator_named(name), _operand(frame, a), _operand(frame, b))


def binary(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    if symbol == "divmod":
        return FixedSeq((binary(frame, "//", a, b), binary(frame, "%", a, b)))
    a, b, name = non_none(a), non_none(b), OPERATORS[symbol]
    if isinstance(a, UnionValue) or isinstance(b, UnionValue):
        return join_all(binary(frame, symbol, x, y) for x in options_of(a) for y in options_of(b))
    if isinstance(a, Record) and a.info.get(f"__{name}__") and not _is_numpy(a):
        return invoke(frame, member(frame, a, f"__{name}__"), b)
    if isinstance(b, Record) and b.info.get(f"__r{name}__") and not _is_numpy(b):
        return invoke(frame, member(frame, b, f"__r{name}__"), a)
    if is_tensor(a) or is_tensor(b):
        return _on_tensors(frame, name, a, b)
    if _is_host(a) or _is_host(b):
        return host.binary(frame, symbol, _operand(frame, a), _operand(frame, b))
    # Settings of unknown type may be tensors, so they are sizes only in arithmetic on integers.
    is_integral = is_dim(a) and is_dim(b) and symbol in ("+", "-", "*", "//", "%")
    a, b = (UNKNOWN if is_untyped(x) and not is_integral else x for x in (a, b))
    if is_number(a) and is_number(b):
        return arithmetic(frame, symbol, a, b)
    if a is UNKNOWN and b is UNKNOWN:
        is_unannotated = frame.function is not None and frame.function.is_dynamic()
        if frame.source.uses_tfdsl and (symbol == "@" or is_unannotated):
            frame.doubt(f'the operands of "{symbol}" fit, since nothing is known of them')
        return UNKNOWN
    return _on_containers(symbol, frame.state.snapshot(a), frame.state.snapshot(b))


def _on_containers(symbol: str, a: Value, b: Value) -> Value:
    if symbol == "+" and isinstance(a, Seq) and isinstance(b, Seq):
        return chain([a, b], mutable=a.mutable)
    for sequence, count in ((a, b), (b, a)):
        if symbol == "*" and isinstance(sequence, Seq) and is_dim(count):
            note_assumption()
            return repeat(sequence, count)
    if symbol == "|" and isinstance(a, DictValue) and isinstance(b, DictValue):
        return updated(a, [b])
    if symbol == "*" and isinstance(a, str) and type(b) is int and len(a) * b <= _MAX_TEXT:
        return a * b
    if symbol == "+" and isinstance(a, str) and isinstance(b, str) and len(a) <= _MAX_TEXT:
        return a + b
    return UNKNOWN


def _is_numpy(record: Record) -> bool:
    return record.info.has_base("numpy.generic")


def unary(frame: Frame, symbol: str, value: Value) -> Value:
    if symbol == "not":
        answer, predicate = truth(value)
        return Predicate(predicate.if_false, predicate.if_true) if answer is None else not answer
    value = non_none(value)
    if isinstance(value, UnionValue):
        return join_all(unary(frame, symbol, option) for option in value.options)
    if isinstance(value, Array):
        return (
            value.replace()
            if value.host
            else apply_op(frame, operator_named(_UNARY[symbol]), value)
        )
    if symbol == "~" or not is_number(value):
        return UNKNOWN
    return arithmetic(frame, "*", -1, value) if symbol == "-" and value is not ANY_FLOAT else value


def truth(value: Value) -> tuple[bool | None, Predicate]:
    """Return a value's truth, or None if unknown, and the equalities that each outcome implies."""
    answer: bool | None = None
    if isinstance(value, Predicate):
        return None, value
    if isinstance(value, Seq):
        return (True, Predicate()) if value.once else truth(length_of(value))
    if value is None or isinstance(value, int | float | str):
        answer = bool(value)
    elif is_dim(value) and not is_untyped(value):
        return is_nonnegative(value - 1) or None, Predicate(if_false=((value, 0),))
    elif isinstance(value, DictValue):
        answer = bool(value.entries) if value.complete else None
    elif isinstance(value, Record):
        has_truth = value.info.get("__bool__") or value.info.get("__len__")
        answer = None if has_truth or value.info.is_protocol else True
    elif isinstance(value, UnionValue):
        answers = {truth(option)[0] for option in value.options}
        answer = answers.pop() if len(answers) == 1 else None
    elif isinstance(value, Function | TypedFunction | ClassValue):
        answer = True
    return answer, Predicate()


def compare(frame: Frame, symbol: str, a: Value, b: Value) -> Value:
    if symbol in ("is not", "not in"):
        return unary(frame, "not", compare(frame, "is" if symbol == "is not" else "in", a, b))
    if symbol == "is":
        if b is None and not any(x is None or is_untyped(x) for x in options_of(a)):
            return False
        is_known = all(x is None or isinstance(x, bool | type) for x in (a, b))
        return a is b if is_known else ANY_BOOL
    if symbol == "in":
        return _contains(frame, frame.state.snapshot(b), a)
    left, right = non_none(a), non_none(b)
    if (isinstance(left, Array) or isinstance(right, Array)) and (a is None or b is None):
        return ANY_BOOL
    if any(map(is_tensor, (*options_of(left), *options_of(right)))):
        return _on_tensors(frame, _COMPARISONS[symbol], left, right)
    if _is_host(left) or _is_host(right):
        return host.binary(frame, symbol, _operand(frame, left), _operand(frame, right))
    if symbol == "!=" and (equal := compare(frame, "==", a, b)) is not UNKNOWN:
        return unary(frame, "not", equal)
    if is_dim(a) and is_dim(b):
        return _compare_sizes(symbol, frame.state.size(a), frame.state.size(b))
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(operator_named(_COMPARISONS[symbol])(a, b))
    if symbol == "==" and isinstance(a, FixedSeq) and isinstance(b, FixedSeq):
        if len(a.items) != len(b.items) or a.mutable != b.mutable:
            return False
        pairs = zip(a.items, b.items, strict=True)
        return conjunction([compare(frame, "==", *pair) for pair in pairs])
    if symbol == "==" and all(x is None or isinstance(x, str | int | type) for x in (a, b)):
        return a == b
    return UNKNOWN


def _contains(frame: Frame, container: Value, item: Value) -> Value:
    if isinstance(container, Seq) and container.once:
        use_up(frame, container)
    if isinstance(container, DictValue) and isinstance(item, int | str):
        return item in container.entries if container.complete else ANY_BOOL
    if not isinstance(container, FixedSeq) or isinstance(item, Array | Unknown | UnionValue):
        return ANY_BOOL
    if any(isinstance(member, Array | UnionValue) for member in container.items):
        return ANY_BOOL
    answers = {truth(compare(frame, "==", item, member))[0] for member in container.items}
    return True if True in answers else ANY_BOOL if None in answers else False


def _compare_sizes(symbol: str, a: Dim, b: Dim) -> Value:
    if symbol == "==":
        if a == b or is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1):
            return a == b
        return Predicate(if_true=((a, b),))
    slack = {">=": a - b, ">": a - b - 1, "<=": b - a, "<": b - a - 1}[symbol]
    if is_nonnegative(slack) or is_nonnegative(-slack - 1):
        return is_nonnegative(slack)
    # A size that cannot be negative is zero if it is not positive, as after `if pad > 0:`.
    if_true = ((slack, 0),) if is_nonnegative(-slack) else ()
    return Predicate(if_true, ((slack, -1),) if is_nonnegative(slack + 1) else ())


def conjunction(values: list[Value]) -> Value:
    answers = [truth(value) for value in values]
    if any(answer is False for answer, _ in answers):
        return False
    predicates = [predicate for answer, predicate in answers if answer is None]
    if len(predicates) == 1:
        return predicates[0]
    equalities = tuple(pair for predicate in predicates for pair in predicate.if_true)
    return Predicate(equalities) if predicates else True
