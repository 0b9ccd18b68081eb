from typing import Any

from framework.typed.shapes import Shape


class Contents:
    def __init__(self, annotation: Any) -> None:
        self.classes = [each.cls for each in Shape(annotation).walk() if isinstance(each.cls, type)]


def split(annotation: Any) -> tuple[list[Any], list[Any]]:
    return [each.cls for each in Shape(annotation).options], []
