"""A folder with what `framework schema` writes, in which Node and the packages of `make .node` can be run."""

import re
import subprocess

from framework.gateway.schema.files import schema_files
from tests.support.command import ROOT
from tests.support.pages import python_blocks
from tests.support.programs import require, unavailable

TSC = "--strict --noEmit --skipDefaultLibCheck --target es2022 --module nodenext --lib es2022,dom"


def write_client(folder, app):
    (folder / "live").mkdir(parents=True)
    for name, text in schema_files(app.gateways[0].handlers, "", "").items():
        (folder / "live" / name).write_text(text)


def write_react_example(folder):
    """Write the component of docs/react.md as `Counter.tsx`, beside its client. Returns the page's app."""
    page = ROOT / "docs/react.md"
    exec(python_blocks(page)[0], names := {"__name__": "builtins"})
    write_client(folder, names["app"])
    (folder / "Counter.tsx").write_text(re.search(r"^```tsx\n(.*?)^```$", page.read_text(), re.M | re.S)[1])
    return names["app"]


class Project:
    def __init__(self, folder, app=None):
        """With an `app`, its gateway's files are written to `live/`."""
        self.folder, self._node = folder, require("node")
        if not (ROOT / ".node/node_modules/react").exists():
            unavailable("the packages for Node are not installed: make .node")
        (folder / "package.json").write_text('{"type": "module"}')
        (folder / "node_modules").symlink_to(ROOT / ".node/node_modules")
        if app:
            write_client(folder, app)

    def node(self, *arguments):
        """All that Node prints."""
        command = [self._node, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=55)
        return done.stderr + done.stdout

    def tsc(self, *names):
        return self.node("node_modules/typescript/bin/tsc", *TSC.split(), "--typeRoots", "none", *names)

    def bundle(self, name, source, platform="browser"):
        """The program as one script, with React's development build. It is also written to `bundle.cjs`."""
        (self.folder / name).write_text(source)
        flags = ["--bundle", "--jsx=automatic", f"--platform={platform}", "--outfile=bundle.cjs"]
        assert self.node("node_modules/esbuild/bin/esbuild", name, *flags, "--log-level=warning") == ""
        return (self.folder / "bundle.cjs").read_text()
