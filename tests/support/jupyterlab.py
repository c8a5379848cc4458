"""Start JupyterLab on the loopback interface, and control a notebook in it through Playwright."""

import ast
import json
import os
import subprocess
import sys
from contextlib import contextmanager

from support.processes import TIMEOUT_SECONDS, wait_until

_SERVER_CONFIG = {
    "ServerApp": {
        "ip": "127.0.0.1",
        "port": 0,
        "allow_root": True,
        "tornado_settings": {"page_config_data": {"buildAvailable": False, "buildCheck": False}},
        "jpserver_extensions": {"jupyter_lsp": False, "jupyter_server_terminals": False},
    },
    "LabApp": {
        "open_browser": False,
        "expose_app_in_browser": True,
        # The defaults of these three contact the internet.
        "news_url": None,
        "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "extension_manager": "readonly",
    },
}
_UNUSED_EXTENSIONS = (
    "cell-toolbar celltags completer console csvviewer debugger documentsearch extensionmanager fileeditor help hub "
    "imageviewer inspector launcher logconsole lsp markdownviewer mathjax mermaid metadataform pluginmanager running "
    "settingeditor terminal toc tooltip workspaces"
)
"""They do not affect the notebook's layout, and loading them takes much of the tests' CPU time."""
_SETTINGS = {"fetchNews": "false", "checkForUpdates": False}
_EVALUATE_IN_KERNEL = """async ([code, expression]) => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    return (await kernel.requestExecute({code, user_expressions: {value: expression}}).done).content;
}"""


@contextmanager
def start_jupyterlab(directory):
    """Serve `directory`, ignoring the user's configuration, and yield the URL with `{}` for a notebook's path."""
    config_directory = directory / ".jupyter"
    settings = config_directory / "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps(_SETTINGS))
    (config_directory / "jupyter_server_config.json").write_text(json.dumps(_SERVER_CONFIG))
    disabled = [f"@jupyterlab/{name}-extension" for name in _UNUSED_EXTENSIONS.split()]
    page_config = {"disabledExtensions": dict.fromkeys([*disabled, "@jupyterlab/apputils-extension:splash"], True)}
    (config_directory / "labconfig").mkdir()
    (config_directory / "labconfig/page_config.json").write_text(json.dumps(page_config))
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(names, str(config_directory))
    with subprocess.Popen([sys.executable, "-m", "jupyterlab"], cwd=directory, env=environment) as server:
        try:
            # The server writes this file after its JSON file.
            wait_until(lambda: server.poll() is not None or any(config_directory.glob("jpserver-*-open.html")))
            info = json.loads((config_directory / f"jpserver-{server.pid}.json").read_text())
            yield f"{info['url']}lab/tree/{{}}?token={info['token']}"
        finally:
            server.terminate()  # it shuts its kernels down


def open_notebook(browser, url):
    """Open `url` in a 1280×800 page, and return the page once the notebook's kernel is idle."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(1000 * TIMEOUT_SECONDS)
    page.goto(url)
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status == 'idle'", polling=200)
    return page


def evaluate_in_kernel(page, expression, code=""):
    """Run `code` in the notebook's kernel, after all pending events, and return the literal value of `expression`."""
    reply = page.evaluate(_EVALUATE_IN_KERNEL, [code, expression])
    assert reply["status"] == "ok", reply
    value = reply["user_expressions"]["value"]
    assert value["status"] == "ok", value
    return ast.literal_eval(value["data"]["text/plain"])
