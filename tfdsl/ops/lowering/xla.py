"""The errors for what XLA cannot compile."""

from tfdsl.core.ir.ops import LoweringContext


def xla_error_message(reason: str) -> str:
    return f'XLA cannot compile this: {reason}\nUse backend="graph" or "auto".'


def reject_dynamic_shape(cx: LoweringContext) -> None:
    """Reject a data-dependent size under XLA, whose padding to a bound leaks into gradients."""
    if cx.xla:
        raise cx.error(
            "XLA cannot compile this: the size of the result depends on data.\n"
            'Keep the shape with td.where, or use backend="graph" or "auto".'
        )
