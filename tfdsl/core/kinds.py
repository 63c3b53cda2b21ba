"""The first type argument of `Tensor`: what sort of thing a tensor is."""


class Kind:
    """Any kind of tensor. Parameters and fields should ask for this."""

    __module__ = "tfdsl"


class Build(Kind):
    """A pure recipe. Every pure op returns one."""

    __module__ = "tfdsl"


class Value(Kind):
    """A tensor with a fixed identity: data, a result of `run`, or a placeholder."""

    __module__ = "tfdsl"


class Ref(Kind):
    """A variable. Only this kind can be assigned."""

    __module__ = "tfdsl"
