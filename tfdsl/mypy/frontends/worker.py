"""The checker process behind `tfdsl lsp`, for the modules under one folder.

Requests and replies are pickled. A request is the name of a method of `Worker`, and its arguments.
"""

import gc
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tfdsl.editor.results import Diagnostic, Document, Fix, Hover, Results, Span
from tfdsl.mypy.adapter.internals import builds, terminal
from tfdsl.mypy.adapter.internals.builds import Root
from tfdsl.mypy.frontends.fixes import Fixer
from tfdsl.mypy.frontends.service import Service
from tfdsl.mypy.frontends.sources import file_stamp, read_text

# After this many seconds, an edit's results are sent without waiting for the other modules.
_PATIENCE = 0.15
# Garbage is collected after a reply, once the checks since have taken this many times as long as
# the last collection. Otherwise that waits until there has been no request for `_IDLE` seconds.
_WORK_PER_COLLECTION, _IDLE = 4, 1.0
# More garbage takes longer to collect, so without this limit in seconds each wait would be longer.
_MAX_UNCOLLECTED = 4.0


class Worker:
    def __init__(self, folder: str) -> None:
        options, self._faults = terminal.read_settings("tfdsl lsp")
        self._folder = folder
        self._service = Service(options, is_interactive=True, records_values=True)
        self._documents: Mapping[str, Document] = {}
        self._own: set[str] = set()
        self._files: set[str] | None = None
        self._roots: dict[str, tuple[object, Root | None]] = {}
        # The seconds that checks have taken since the last collection, and that it took itself.
        self.uncollected = self.collection = 0.0
        # Whether mypy's trees are yet to be frozen, and whether the plugin's results have been.
        self._is_new, self._is_frozen = True, False

    def _scan(self) -> Iterator[str]:
        """Yield the Python files in the folder, and in the packages there."""
        for parent, folders, names in os.walk(self._folder):
            folders[:] = [
                name
                for name in sorted(filter(str.isidentifier, folders))
                if parent != self._folder or os.path.isfile(f"{parent}/{name}/__init__.py")
            ]
            yield from (os.path.join(parent, n) for n in sorted(names) if n.endswith(".py"))

    def _root(self, path: str) -> Root:
        root = builds.file_root(path, self._service.options)
        if self._service.options.explicit_package_bases or root.base_dir == self._folder:
            return root
        # A folder that has no `__init__.py` but is imported as a package.
        parts = os.path.splitext(os.path.relpath(path, self._folder))[0].split(os.sep)
        return Root(path, ".".join(parts).removesuffix(".__init__"), None, self._folder)

    def _find_roots(self) -> list[Root]:
        """Return the open files, and the others that use tfdsl, since they may call into those."""
        files = set(self._scan())
        if self._files is not None and (files ^ self._files) - self._documents.keys():
            # Any import may now have another meaning.
            self._service.restart()
            gc.unfreeze()
            self._is_new, self._is_frozen = True, False
        self._files = files
        own = {path for path in self._own if isinstance(self._documents[path], str)}
        roots = {}
        for path in sorted(files | own):
            stamp = path in own or file_stamp(path)
            if path not in self._roots or self._roots[path][0] != stamp:
                is_wanted = path in own or (
                    "tfdsl" in (read_text(path) or "")
                    and not builds.is_excluded(path, self._service.options)
                )
                self._roots[path] = stamp, self._root(path) if is_wanted else None
            # Of a module and a package with one name, or of a module and its stub, one is read.
            if (root := self._roots[path][1]) and (path in own or root.module not in roots):
                roots[root.module] = root
        return list(roots.values())

    def _check(self, documents: Mapping[str, Document], seconds: float = float("inf")) -> None:
        start = time.monotonic()
        self._service.update(documents, self._find_roots())
        if self._is_new:
            gc.freeze()
            self._is_new = False
        # mypy turns the collector on, which would stop an edit to scan the libraries' trees.
        gc.disable()
        self._service.advance(seconds - (time.monotonic() - start))
        self.uncollected += time.monotonic() - start

    def collect_garbage(self) -> None:
        start = time.monotonic()
        gc.collect()
        self.uncollected, self.collection = 0.0, time.monotonic() - start

    def freeze_once(self) -> None:
        """Once all is checked, leave it out of collections, which then scan only what is new."""
        if not self._is_frozen and self._service.advance(0):
            self.collect_garbage()
            gc.freeze()
            self._is_frozen, self.collection = True, 0.0

    def _results(self) -> Results:
        """Return the results, with the settings' faults on the first line of each open file."""
        results = self._service.results()
        for path in sorted(self._own):
            document = self._documents[path]
            span = Span(path, 1, 0, 1, 1, None if isinstance(document, str) else document[0][0])
            results.diagnostics.extend(
                Diagnostic(span, f"Some settings are ignored. {fault}") for fault in self._faults
            )
        return results

    def update(self, documents: Mapping[str, Document], own: set[str]) -> Results:
        """Check the edits. Of the open `documents`, those in `own` are under this folder."""
        # Another folder's file matters only if it is imported, and its notebook never does.
        self._documents = {p: d for p, d in documents.items() if p in own or isinstance(d, str)}
        self._own = own
        self._check(self._documents, _PATIENCE)
        return self._results()

    def advance(self) -> Results | None:
        """Check some more of the modules that an edit affects. Return the results at the end."""
        return self._results() if self._service.advance(0.02) else None

    def hover(self, place: Span) -> Hover | None:
        inference = self._service.inference(place.path)
        return None if inference is None else inference.hover(place)

    def fixes(self, place: Span) -> list[Fix]:
        self._service.advance()
        before = self.uncollected
        found = Fixer(self._service, self._documents, self._check, place).find()
        if self.uncollected > before:
            self._check(self._documents)
        return found


def serve(folder: str) -> None:
    # Nothing that is printed may get into the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.Queue[tuple[str, tuple[Any, ...]]] = queue.Queue()

    def read() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            # The server has gone. Freeing mypy's objects one by one would take seconds.
            os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    gc.disable()
    worker = Worker(folder)
    while True:
        try:
            method, arguments = requests.get(timeout=_IDLE if worker.uncollected else None)
        except queue.Empty:
            worker.collect_garbage()
            continue
        pickle.dump(getattr(worker, method)(*arguments), replies)
        replies.flush()
        worker.freeze_once()
        if worker.uncollected > min(_WORK_PER_COLLECTION * worker.collection, _MAX_UNCOLLECTED):
            worker.collect_garbage()


if __name__ == "__main__":
    try:
        serve(sys.argv[1])
    except BaseException as error:
        if not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        sys.stderr.flush()
        # Python's own exit would wait for the thread that reads.
        os._exit(2)
