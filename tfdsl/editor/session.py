"""Keeps the checkers' results up to date with the editor's texts."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from tfdsl.editor.documents import Snapshot
from tfdsl.editor.results import Diagnostic, Document, Hint, Hover, Results, Span
from tfdsl.editor.workers import CrashError, Project, Worker, project_of

# A check starts this many seconds after an edit, and includes the edits made in the meantime.
_DEBOUNCE = 0.02
# Each checker holds the types of NumPy and tfdsl, so those of folders not in use are stopped.
_MAX_WORKERS = 4


def _vagueness(hover: Hover) -> tuple[int, ...]:
    """Order hovers by the innermost expression, and then by how much of its shape is known."""
    return -hover.span.line, -hover.span.column, *hover.span[3:5], hover.doubts


class Session:
    def __init__(
        self, take_snapshot: Callable[[], Snapshot], publish: Callable[[], None], root: str
    ) -> None:
        self._take_snapshot, self._publish, self._root = take_snapshot, publish, root
        # The texts that the results are for.
        self.snapshot = take_snapshot()
        self._documents: dict[str, Document] = {}
        self._projects: dict[str, Project] = {}
        # The least recently edited first.
        self._workers: dict[Project, Worker] = {}
        self._results: dict[Project, Results] = {}
        # The projects that have not been given the latest texts, and those still checking them.
        self._outdated: set[Project] = set()
        self._unfinished: set[Project] = set()
        self._is_edited = self._is_saved = False
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def note_change(self, *, on_disk: bool = False) -> None:
        self._is_edited = True
        self._is_saved |= on_disk
        if self._task is None or self._task.done():
            self._task = asyncio.ensure_future(self._run())

    async def _run(self) -> None:
        while self._is_edited or self._outdated or self._unfinished:
            if self._is_edited:
                await asyncio.sleep(_DEBOUNCE)
            async with self._lock:
                self._read_edits()
                due = self._outdated or self._unfinished
                if project := next((p for p in reversed(self._workers) if p in due), None):
                    await (self._update if self._outdated else self._advance)(project)

    def _read_edits(self) -> None:
        if not self._is_edited:
            return
        self.snapshot, earlier = self._take_snapshot(), self._documents
        documents = self._documents = self.snapshot.documents()
        edited = [path for path in documents if documents[path] != earlier.get(path)]
        for path in documents if self._is_saved else edited:
            text = documents[path]
            self._projects[path] = project_of(
                path, text if isinstance(text, str) else "", self._root
            )
        self._projects = {path: self._projects[path] for path in documents}
        for project in dict.fromkeys(self._projects[path] for path in edited):
            self._use(project)
        for project in self._results.keys() - self._projects.values():
            del self._results[project]
        self._outdated = self._workers.keys() & self._projects.values()
        self._unfinished.clear()
        self._is_edited = self._is_saved = False
        if not self._outdated:
            self._publish()

    def _use(self, project: Project) -> None:
        self._workers[project] = self._workers.pop(project, Worker(project))
        idle_first = sorted(self._workers, key=lambda each: each in self._projects.values())
        for other in idle_first[:-_MAX_WORKERS]:
            self._workers.pop(other).stop()
            self._outdated.discard(other)
            self._unfinished.discard(other)

    async def _update(self, project: Project) -> None:
        worker, failure = self._workers[project], ""
        own = {path for path, each in self._projects.items() if each == project}
        self._outdated.discard(project)
        # mypy's update fails on some edits that a fresh process can check.
        for is_fresh in (False, True) if worker.is_current else (True,):
            try:
                if is_fresh:
                    worker.start()
                return self._keep(project, await worker.ask("update", self._documents, own))
            except (CrashError, OSError) as error:
                failure = str(error)
                print(f"The checker has stopped:\n{failure}", file=sys.stderr, flush=True)
        cause = failure.splitlines()[-1]
        message = f"Shapes are not checked until the next edit, as the checker stopped: {cause}"
        firsts = {t.path: t for t in reversed([*self.snapshot.texts.values()]) if t.path in own}
        spans = (Span(text.path, 1, 0, 1, 1, text.cell) for text in firsts.values())
        return self._keep(project, Results([Diagnostic(s, message) for s in spans], {}, True))

    async def _advance(self, project: Project) -> None:
        try:
            if results := await self._workers[project].ask("advance"):
                self._keep(project, results)
        except CrashError as error:
            # The edited files' results stand, and the next edit starts a new process.
            print(f"The checker has stopped:\n{error}", file=sys.stderr, flush=True)
            self._unfinished.discard(project)

    def _keep(self, project: Project, results: Results) -> None:
        earlier = self._results.get(project)
        if earlier and not results.is_complete:
            results = results._replace(hints=earlier.hints | results.hints)
        self._results[project] = results
        (self._unfinished.discard if results.is_complete else self._unfinished.add)(project)
        if not self._is_edited:
            self._publish()

    async def _settle(self, uri: str) -> Project | None:
        """Check the latest text of a document, if that is still to do. The lock must be held."""
        self._read_edits()
        text = self.snapshot.texts.get(uri)
        if text is None:
            return None
        project = self._projects[text.path]
        if project not in self._workers:
            self._use(project)
            self._outdated.add(project)
        if project in self._outdated:
            await self._update(project)
            if self._task is None or self._task.done():
                self._task = asyncio.ensure_future(self._run())
        return project

    async def _ask(self, project: Project, method: str, place: Span) -> Any:
        try:
            return await self._workers[project].ask(method, place)
        except CrashError as error:
            print(f"The checker has stopped:\n{error}", file=sys.stderr, flush=True)
            self.note_change()
            return None

    async def ask(self, uri: str, method: str, place: Callable[[Snapshot], Span]) -> Any:
        """Ask a document's checker about a place. Return the texts that it saw, and its answer."""

        async def exchange() -> tuple[Snapshot, Any]:
            async with self._lock:
                project = await self._settle(uri)
                return self.snapshot, project and await self._ask(
                    project, method, place(self.snapshot)
                )

        # An editor cancels requests, which must not leave a reply unread.
        return await asyncio.shield(exchange())

    async def hover(
        self, uri: str, place: Callable[[Snapshot], Span]
    ) -> tuple[Snapshot, Hover | None]:
        """Return the most exact hover among the programs that include a document."""

        async def exchange() -> tuple[Snapshot, Hover | None]:
            async with self._lock:
                if (own := await self._settle(uri)) is None:
                    return self.snapshot, None
                span = place(self.snapshot)
                found = [await self._ask(own, "hover", span)]
                for project, results in list(self._results.items()):
                    if project != own and project in self._workers and span.path in results.hints:
                        if project in self._outdated:
                            await self._update(project)
                        found.append(await self._ask(project, "hover", span))
                return self.snapshot, min(filter(None, found), key=_vagueness, default=None)

        return await asyncio.shield(exchange())

    async def hints(self, uri: str) -> tuple[Snapshot, list[Hint]]:
        async def wait() -> tuple[Snapshot, list[Hint]]:
            async with self._lock:
                project = await self._settle(uri)
                return self.snapshot, self.known_hints(uri) if project else []

        return await asyncio.shield(wait())

    def known_hints(self, uri: str) -> list[Hint]:
        """Return the hints of a document, or those of another folder's calls if they say more."""
        text, found = self.snapshot.texts[uri], dict[Span, Hint]()
        own = self._projects[text.path]
        for project, results in sorted(self._results.items(), key=lambda pair: pair[0] != own):
            if project == own or self._is_fresh(project):
                for hint in results.hints.get(text.path, ()):
                    if hint.doubts < found.setdefault(hint.span, hint).doubts:
                        found[hint.span] = hint
        return [found[span] for span in sorted(s for s in found if s.cell == text.cell)]

    def _is_fresh(self, project: Project) -> bool:
        return project in self._workers and project not in self._outdated

    def diagnostics(self) -> list[Diagnostic]:
        """Return each error at its own place, and at the calls that lead to it."""
        found = []
        for project, results in self._results.items():
            for error in results.diagnostics:
                for each in (error, *error.at_calls()):
                    if self._projects.get(each.span.path) == project or self._is_fresh(project):
                        found.append(each)
        return list({(each.span, each.message): each for each in found}.values())

    def is_checked(self, path: str) -> bool:
        project = self._projects[path]
        return project in self._results and project not in self._outdated

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
        for worker in self._workers.values():
            worker.stop()
