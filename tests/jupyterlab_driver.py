"""A real JupyterLab on loopback, with one notebook open in Chromium."""

import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
PATIENCE = 300  # seconds; a first run compiles
KERNEL_IS_IDLE = (
    "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
)
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def open_browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


def watch(page, address):
    """A list that gathers the dialogs that open, and the requests that go anywhere but to
    `address`.
    """
    problems = []

    def on_dialog(dialog):
        if dialog.type != "beforeunload":
            problems.append(dialog.message)
        dialog.accept()

    page.on("dialog", on_dialog)
    page.on(
        "request",
        lambda asked: (
            asked.url.startswith((address, "data:", "blob:")) or problems.append(asked.url)
        ),
    )
    return problems


class Notebook:
    def __init__(self, page, address, folder):
        self.page, self.folder, self.problems = page, folder, watch(page, address)

    def save(self, text):
        """Save, and wait until the file is whole and holds this text."""
        self.command("docmanager:save")
        deadline = time.monotonic() + PATIENCE
        while text not in (saved := (self.folder / "test.ipynb").read_text()) or not saved.endswith(
            "\n}\n"
        ):
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(200)

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def cell(self, index):
        return self.page.locator(".jp-Notebook:visible .jp-Cell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-OutputArea")

    def start(self, index):
        self.cell(index).locator(".cm-content").click()
        self.page.keyboard.press("Control+Enter")

    def wait_until_ended(self, index):
        """After an error its traceback shows first, while the kernel still aborts new requests."""
        expect(self.cell(index).locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        self.page.wait_for_function(KERNEL_IS_IDLE, timeout=PATIENCE * 1000)
        self.page.wait_for_timeout(1000)  # a long traceback is laid out piece by piece

    def write(self, index, source):
        cells = "jupyterapp.shell.currentWidget.model.sharedModel.cells"
        self.page.evaluate(
            f"([index, source]) => {cells}[index].setSource(source)", [index, source.strip()]
        )

    def run(self, index, source):
        """Put this into a cell, run it to its end, and give what it printed."""
        mark = secrets.token_hex(4)
        self.write(index, f"{source.strip()}\nprint('end', {mark!r})")
        self.start(index)
        expect(self.output(index)).to_contain_text(re.compile(f"end {mark}|Traceback"))
        printed, found, _ = self.output(index).inner_text().partition(f"end {mark}")
        assert found and "Traceback" not in printed, printed
        return printed.strip()

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


@contextmanager
def open_notebook(folder, sources):
    with serving(folder, sources) as (address, token), open_browser() as browser:
        page = browser.new_page(viewport={"width": 1000, "height": 1400})
        page.set_default_timeout(PATIENCE * 1000)
        notebook = Notebook(page, address, folder)
        page.goto(f"{address}/doc/tree/test.ipynb?token={token}")
        page.wait_for_function(KERNEL_IS_IDLE)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        yield notebook


@contextmanager
def serving(folder, sources):
    """Write the cells to `folder`/test.ipynb and serve it.

    Nothing of the user's own Jupyter is read or changed.
    """
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source.strip()) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "test.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    homes = [
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "IPYTHONDIR",
    ]
    token = secrets.token_hex(16)
    environment = (
        os.environ | {name: str(folder / name) for name in homes} | {"JUPYTER_TOKEN": token}
    )
    for plugin, values in _SETTINGS.items():
        path = folder / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
    ]
    command += [
        "--ip=127.0.0.1",
        f"--port={port}",
        "--port-retries=0",
        "--LabApp.extension_manager=readonly",
    ]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    log = folder / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", token
    finally:
        server.terminate()
        server.wait(PATIENCE)
