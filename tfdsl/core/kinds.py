"""Tensor kinds, the first type argument of `Tensor`: an expression, a value or a variable."""


class Kind:
    """Any kind of tensor. Use this to annotate parameters and fields."""

    __module__ = "tfdsl"


class Build(Kind):
    """A pure expression with no fixed identity. Every pure op returns one."""

    __module__ = "tfdsl"


class Value(Kind):
    """A tensor with a fixed identity: data, a result of `run`, or a placeholder."""

    __module__ = "tfdsl"


class Ref(Kind):
    """A variable. Only this kind can be assigned."""

    __module__ = "tfdsl"
