"""`tfdsl lsp`: the language server. It only relays, and the checking is done by other processes."""

import os
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from tfdsl.editor.documents import Snapshot, Text, apply_changes, path_of
from tfdsl.editor.results import Diagnostic, Hint, Span
from tfdsl.editor.session import Session

_WATCHED = "**/{*.py,*.pyi,mypy.ini,.mypy.ini,pyproject.toml,setup.cfg}"
_PYTHON_CELLS = types.NotebookDocumentFilterWithCells([types.NotebookCellLanguage("python")])


class Server(LanguageServer):
    def __init__(self) -> None:
        notebooks = types.NotebookDocumentSyncOptions([_PYTHON_CELLS])
        super().__init__("tfdsl", version("tfdsl"), notebook_document_sync=notebooks)
        # The text and the version of each open file and cell.
        self.texts: dict[str, tuple[str, int]] = {}
        self.session: Session
        self.root = os.getcwd()
        self._published: dict[str, object] = {}
        # The hints that the editor was last given, for each document that it has asked about.
        self.shown: dict[str, list[Hint]] = {}

    def measure(self, text: str) -> int:
        return self.workspace.position_codec.client_num_units(text)  # type: ignore[no-any-return]

    def _open_texts(self) -> Iterator[Text]:
        cells = {}
        for notebook in self.workspace.notebook_documents.values():
            for number, cell in enumerate(notebook.cells, 1):
                is_code = cell.kind == types.NotebookCellKind.Code
                cells[cell.document] = number
                if is_code and cell.document in self.texts:
                    path = path_of(notebook.uri, self.root)
                    yield Text(cell.document, path, number, *self.texts[cell.document])
        for uri in self.texts.keys() - cells.keys():
            path = path_of(uri, self.root)
            # A text with another name, such as a notebook's joined cells, is checked as one cell.
            cell_number = None if path.endswith((".py", ".pyi")) else 1
            yield Text(uri, path, cell_number, *self.texts[uri])

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self._open_texts(), self.measure)

    def publish(self) -> None:
        session, snapshot = self.session, self.session.snapshot
        found = defaultdict(list)
        for each in session.diagnostics():
            if text := snapshot.text_at(each.span):
                found[text.uri].append(each)
        for uri in self._published.keys() - snapshot.texts.keys():
            del self._published[uri]
            self.shown.pop(uri, None)
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))
        checked = {uri: t for uri, t in snapshot.texts.items() if session.is_checked(t.path)}
        for uri, text in checked.items():
            if self._published.get(uri) != (text.version, found[uri]):
                self._published[uri] = text.version, found[uri]
                items = [_diagnostic(snapshot, each) for each in found[uri]]
                parameters = types.PublishDiagnosticsParams(uri, items, text.version)
                self.text_document_publish_diagnostics(parameters)
        outdated = [
            u for u in self.shown if u in checked and self.shown[u] != session.known_hints(u)
        ]
        workspace = self.client_capabilities.workspace
        if outdated and workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
            self.workspace_inlay_hint_refresh(None)


def _diagnostic(snapshot: Snapshot, found: Diagnostic) -> types.Diagnostic:
    severity = types.DiagnosticSeverity
    level = severity.Warning if found.code == "unknown-shape" else severity.Error
    related = [
        types.DiagnosticRelatedInformation(
            types.Location(snapshot.uri(call.span), snapshot.range(call.span)), call.message
        )
        for call in found.calls
    ]
    return types.Diagnostic(
        snapshot.range(found.span),
        "\n".join([found.message, *found.advice]),
        level if found.severity == "error" else severity.Information,
        found.code if found.severity == "error" else None,
        source="tfdsl",
        related_information=related or None,
    )


server = Server()


@server.feature(types.INITIALIZE)
def initialize(params: types.InitializeParams) -> None:
    server.root = server.workspace.root_path or server.root
    # pygls's copies of the texts are not used. It also ends a line at a form feed, and then alters
    # a change's range to fit, before our handler sees it.
    server.workspace.update_text_document = lambda *_: None  # type: ignore[method-assign]
    server.session = Session(server.take_snapshot, server.publish, server.root)


@server.feature(types.INITIALIZED)
def watch_files(params: types.InitializedParams) -> None:
    workspace = server.client_capabilities.workspace
    watching = workspace and workspace.did_change_watched_files
    if watching and watching.dynamic_registration:
        options = types.DidChangeWatchedFilesRegistrationOptions(
            [types.FileSystemWatcher(_WATCHED)]
        )
        registration = types.Registration(
            "files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options
        )
        server.client_register_capability(types.RegistrationParams([registration]))


@server.feature(types.SHUTDOWN)
def shutdown(params: None) -> None:
    server.session.close()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def did_open(params: types.DidOpenTextDocumentParams) -> None:
    _open(params.text_document)
    server.session.note_change()


def _open(item: types.TextDocumentItem) -> None:
    server.texts[item.uri] = item.text, item.version


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def did_change(params: types.DidChangeTextDocumentParams) -> None:
    uri, number = params.text_document.uri, params.text_document.version
    if uri in server.texts:
        text = apply_changes(server.texts[uri][0], params.content_changes, server.measure)
        server.texts[uri] = text, number
        server.session.note_change()


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def did_close(params: types.DidCloseTextDocumentParams) -> None:
    server.texts.pop(params.text_document.uri, None)
    server.session.note_change()


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def did_save(params: types.DidSaveTextDocumentParams) -> None:
    server.session.note_change(on_disk=True)


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def did_change_files(params: types.DidChangeWatchedFilesParams) -> None:
    server.session.note_change(on_disk=True)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
def did_open_notebook(params: types.DidOpenNotebookDocumentParams) -> None:
    for item in params.cell_text_documents:
        _open(item)
    server.session.note_change()


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def did_change_notebook(params: types.DidChangeNotebookDocumentParams) -> None:
    cells = params.change.cells
    if cells and cells.structure:
        for closed in cells.structure.did_close or ():
            server.texts.pop(closed.uri, None)
        for item in cells.structure.did_open or ():
            _open(item)
    for content in cells.text_content or () if cells else ():
        did_change(types.DidChangeTextDocumentParams(content.document, content.changes))
    server.session.note_change()


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def did_close_notebook(params: types.DidCloseNotebookDocumentParams) -> None:
    for item in params.cell_text_documents:
        server.texts.pop(item.uri, None)
    server.session.note_change()


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    uri = params.text_document.uri
    # The answer is on its way, so no refresh need be asked for.
    server.shown.pop(uri, None)
    snapshot, hints = await server.session.hints(uri)
    server.shown[uri] = hints
    first, last = params.range.start.line + 1, params.range.end.line + 1
    return [
        types.InlayHint(
            snapshot.range(hint.span).end,
            f": {hint.label}",
            types.InlayHintKind.Type,
            tooltip=hint.loss and f"Not proved: {hint.loss}.",
        )
        for hint in hints
        if first <= hint.span.line <= last
    ]


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def hover(params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri

    def place(snapshot: Snapshot) -> Span:
        return snapshot.span(snapshot.texts[uri], params.position, params.position)

    snapshot, found = await server.session.hover(uri, place)
    if found is None:
        return None
    content = types.MarkupContent(types.MarkupKind.Markdown, found.markdown)
    return types.Hover(content, snapshot.range(found.span))


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
)
async def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
    uri, only = params.text_document.uri, params.context.only
    if only and types.CodeActionKind.QuickFix not in only:
        return []

    def place(snapshot: Snapshot) -> Span:
        return snapshot.span(snapshot.texts[uri], params.range.start, params.range.end)

    snapshot, fixes = await server.session.ask(uri, "fixes", place)
    actions = []
    for fix in fixes or ():
        changes = defaultdict(list)
        for span, text in fix.edits:
            written = text.replace("\n", snapshot.line_ending(span))
            changes[snapshot.uri(span)].append(types.TextEdit(snapshot.range(span), written))
        edit = types.WorkspaceEdit(dict(changes))
        actions.append(types.CodeAction(fix.title, types.CodeActionKind.QuickFix, edit=edit))
    return actions


def serve() -> int:
    server.start_io()
    return 0
