"""Random shape strings, most of them nearly right."""

_PIECES = [*"ab nn  12 0+-*()#_", "//", "*b", "...", "10", "in", "x=", " "]
_STRANGE = [*",/?{}.'\"\\\n\t\x00é٣²", "**", "9" * 30, "(" * 20, "(a+b+c+d)*" * 12, "a//" * 20]


def random_string(draw):
    pieces = _PIECES + _STRANGE if draw.random() < 0.3 else _PIECES
    return "".join(draw.choices(pieces, k=draw.choice([1, 2, 3, 5, 8, 300])))
