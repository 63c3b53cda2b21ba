"""The errors for what XLA cannot compile."""

from tfdsl.core.ir.ops import Context


def not_for_xla(reason: str) -> str:
    return f'XLA cannot compile this: {reason}\nUse backend="graph" or "auto".'


def refuse_under_xla(cx: Context) -> None:
    """For a size that depends on data. XLA pads it to a bound, which then leaks into gradients."""
    if cx.xla:
        raise cx.refusal(
            "XLA cannot compile this: the size of the result depends on data.\n"
            'Keep the shape with td.where, or use backend="graph" or "auto".'
        )
