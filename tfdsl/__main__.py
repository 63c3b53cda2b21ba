"""The `tfdsl` command."""

import sys

USAGE = """usage: tfdsl check PATH... [mypy's options]

Check the types and shapes in Python files, folders and notebooks."""


def main() -> int:
    match sys.argv[1:]:
        case ["-h" | "--help"] | ["check", "-h" | "--help"]:
            print(USAGE)
            return 0
        case ["check", *arguments] if arguments:
            from tfdsl.mypy.frontends.command import check

            return check(arguments)
    print(USAGE, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
