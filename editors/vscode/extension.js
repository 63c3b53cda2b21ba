// Starts `tfdsl lsp` with the interpreter that is selected in the Python extension.

const { execFile } = require("node:child_process");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

// Exits with 3 if tfdsl is not installed, and with 4 if its extra is not.
const PROBE = `
from importlib.util import find_spec
raise SystemExit(3 if not find_spec("tfdsl") else 4 if not find_spec("pygls") else 0)
`;

let client;

async function stop() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) await running.stop();
}

async function start(environments, outputChannel) {
  await stop();
  const selected = environments.getActiveEnvironmentPath(vscode.workspace.workspaceFolders?.[0]);
  const command = (await environments.resolveEnvironment(selected))?.executable.uri?.fsPath;
  if (!command) return outputChannel.appendLine("No Python interpreter is selected.");
  try {
    // `-P` keeps a file in the workspace from being run in place of a library.
    await promisify(execFile)(command, ["-P", "-c", PROBE]);
  } catch (error) {
    const message = `${command} cannot run the tfdsl server. Run: pip install "tfdsl[lsp]"`;
    // Most Python projects do not use tfdsl, and need no warning.
    if (error.code === 4) vscode.window.showWarningMessage(message);
    return outputChannel.appendLine(message);
  }
  const documentSelector = [
    { scheme: "file", language: "python" },
    { scheme: "untitled", language: "python" },
    { notebook: "*", language: "python" },
  ];
  const server = { command, args: ["-P", "-m", "tfdsl", "lsp"] };
  client = new LanguageClient("tfdsl", server, { documentSelector, outputChannel });
  await client.start();
}

exports.activate = async (context) => {
  const { environments } = await vscode.extensions.getExtension("ms-python.python").activate();
  const output = vscode.window.createOutputChannel("tfdsl");
  // One start at a time, or two servers could be left running.
  let last = Promise.resolve();
  const restart = () => {
    last = last.then(() => start(environments, output)).catch((e) => output.appendLine(`${e}`));
    return last;
  };
  context.subscriptions.push(
    output,
    environments.onDidChangeActiveEnvironmentPath(restart),
    vscode.commands.registerCommand("tfdsl.restart", restart),
  );
  await restart();
};

exports.deactivate = stop;
