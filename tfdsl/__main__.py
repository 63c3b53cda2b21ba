"""The `tfdsl` command."""

import sys
from importlib.util import find_spec

USAGE = """usage: tfdsl check PATH... [mypy's options]
       tfdsl shapes PATH... [--json] [mypy's options]
       tfdsl lsp

check   Check the types and shapes in Python files, folders and notebooks.
shapes  Print their source with the shape of each variable, or with --json the shapes as data.
lsp     Serve shapes and errors to an editor, over standard input and output."""


def main() -> int:
    match sys.argv[1:]:
        case ["-h" | "--help"] | ["check" | "shapes" | "lsp", "-h" | "--help"]:
            print(USAGE)
            return 0
        case ["check" | "shapes" as name, *arguments] if arguments:
            from tfdsl.mypy.frontends import command

            return command.check(arguments) if name == "check" else command.shapes(arguments)
        # Some editors add `--stdio` to any server's command.
        case ["lsp"] | ["lsp", "--stdio"]:
            if find_spec("pygls") is None:
                advice = 'Install it with: pip install "tfdsl[lsp]"'
                print(f'tfdsl lsp needs the "lsp" extra. {advice}', file=sys.stderr)
                return 2
            from tfdsl.editor.server import serve

            return serve()
    print(USAGE, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
