"""Where the browser clients' modules are, and the gateway's client as a single file."""

import re
from functools import cache
from pathlib import Path

DIRECTORY = Path(__file__).with_name("client") / "js"

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


@cache
def gateway_client() -> str:
    """The text of `client.js` with the modules that it imports, so that users have one file to load or copy.

    The modules end up in one scope, so no two of them may declare the same top-level name.
    """
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        source = (DIRECTORY / name).read_text("utf-8")
        for imported in _IMPORT.findall(source):
            add(imported)
        modules[name] = _IMPORT.sub("", source if name == "client.js" else _EXPORT.sub("", source))

    add("client.js")
    return "\n".join(modules.values())
