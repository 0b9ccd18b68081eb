from collections.abc import Callable
from typing import Any

from framework.typed import Adapter


def decoder(kind: Any) -> Callable[[bytes | str], Any]:
    return Adapter(kind).read_json
