"""A small editor, which talks to `tfdsl lsp` over its standard input and output."""

import itertools
import json
import queue
import re
import subprocess
import sys
import threading
from pathlib import Path

import psutil

EVERYTHING = {"start": {"line": 0, "character": 0}, "end": {"line": 10**6, "character": 0}}
CAPABILITIES = {
    "notebookDocument": {"synchronization": {}},
    "workspace": {"inlayHint": {"refreshSupport": True}},
}


def position(line, character):
    return {"line": line, "character": character}


def offset(text, at):
    """The index in `text` of a position, whose column counts the units of UTF-16."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|$)", text)
    before = lines[at["line"]].encode("utf-16-le")[: 2 * at["character"]].decode("utf-16-le")
    return sum(map(len, lines[: at["line"]])) + len(before)


def position_of(text, index):
    lines = re.split(r"\r\n?|\n", text[:index])
    return position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)


class Editor:
    def __init__(self, root: Path):
        command = [sys.executable, "-P", "-m", "tfdsl", "lsp"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.texts, self.versions, self.published = {}, {}, {}
        self.publications = self.refreshes = 0
        self._messages, self._ids = queue.Queue(), itertools.count()
        threading.Thread(target=self._read, daemon=True).start()
        self.request("initialize", rootUri=root.as_uri(), processId=None, capabilities=CAPABILITIES)
        self.notify("initialized")

    def _read(self):
        while header := self.process.stdout.readline():
            while self.process.stdout.readline().strip():
                pass
            self._messages.put(json.loads(self.process.stdout.read(int(header.split(b":")[1]))))

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def receive(self):
        message = self._messages.get(timeout=180)
        method = message.get("method")
        assert method != "window/showMessage" and "error" not in message, message
        if method == "textDocument/publishDiagnostics":
            self.published[message["params"]["uri"]] = message["params"]
            self.publications += 1
        elif method and "id" in message:
            self.refreshes += method == "workspace/inlayHint/refresh"
            self._send(id=message["id"], result=None)
        return message

    def notify(self, method, **params):
        self._send(method=method, params=params)

    def request(self, method, **params):
        self._send(id=(number := next(self._ids)), method=method, params=params or None)
        while "method" in (message := self.receive()) or message["id"] != number:
            pass
        return message["result"]

    def item(self, uri, text):
        self.texts[uri], self.versions[uri] = text, self.versions.get(uri, 0) + 1
        return {"uri": uri, "languageId": "python", "version": self.versions[uri], "text": text}

    def open(self, path, text=None):
        uri = path if isinstance(path, str) else path.as_uri()
        text = path.read_text() if text is None else text
        self.notify("textDocument/didOpen", textDocument=self.item(uri, text))
        return uri

    def close(self, uri):
        del self.texts[uri]
        self.notify("textDocument/didClose", textDocument={"uri": uri})

    def change(self, uri, old, new):
        """Replace the first `old` in the editor's text. Return the new version and the change."""
        text = self.texts[uri]
        start = text.index(old)
        span = {"start": position_of(text, start), "end": position_of(text, start + len(old))}
        self.item(uri, text.replace(old, new, 1))
        return {"uri": uri, "version": self.versions[uri]}, [{"range": span, "text": new}]

    def replace(self, uri, old, new):
        document, changes = self.change(uri, old, new)
        self.notify("textDocument/didChange", textDocument=document, contentChanges=changes)

    def raw_hints(self, uri):
        return self.request("textDocument/inlayHint", textDocument={"uri": uri}, range=EVERYTHING)

    def hints(self, uri):
        """Each hint, after the word that the editor would show it behind."""
        text = self.texts[uri]
        return [
            re.search(r"\w*\Z", text[: offset(text, hint["position"])])[0] + hint["label"]
            for hint in self.raw_hints(uri)
        ]

    def diagnostics(self, uri, count=None):
        """Wait for those of the latest text and, if given, for so many of them."""
        while True:
            latest = self.published.get(uri, {})
            is_current = latest.get("version") == self.versions[uri]
            if is_current and count in (None, len(latest["diagnostics"])):
                return latest["diagnostics"]
            self.receive()

    def errors(self, uri, count=None):
        """The code of each diagnostic, and the text that the editor would underline."""
        text = self.texts[uri]
        spans = ((d.get("code"), d["range"]) for d in self.diagnostics(uri, count))
        return [
            (code, text[offset(text, s["start"]) : offset(text, s["end"])]) for code, s in spans
        ]

    def _at(self, uri, part):
        return position_of(self.texts[uri], self.texts[uri].index(part))

    def hover(self, uri, part):
        at = self._at(uri, part)
        found = self.request("textDocument/hover", textDocument={"uri": uri}, position=at)
        return found and found["contents"]["value"]

    def fixes(self, uri, part):
        """The title of each quick fix where `part` begins, and the text that it would leave."""
        span = dict.fromkeys(("start", "end"), self._at(uri, part))
        given = {"textDocument": {"uri": uri}, "range": span, "context": {"diagnostics": []}}
        found = {}
        for action in self.request("textDocument/codeAction", **given):
            text = self.texts[uri]
            edits = [
                (offset(text, edit["range"]["start"]), offset(text, edit["range"]["end"]), edit)
                for edit in action["edit"]["changes"][uri]
            ]
            for start, end, edit in sorted(edits, key=lambda each: each[0])[::-1]:
                text = text[:start] + edit["newText"] + text[end:]
            found[action["title"]] = text
        return found

    def workers(self):
        return psutil.Process(self.process.pid).children()

    def quit(self):
        self.request("shutdown")
        self._send(method="exit")
        self.process.stdin.close()
        return self.process.wait(30)
