"""A message that stands for part of a file."""

from dataclasses import dataclass
from typing import BinaryIO


@dataclass(slots=True)
class FileRegion:
    """Part of a file, for the kernel to send. The channel closes the file when it is done with it."""

    file: BinaryIO
    offset: int
    count: int

    def __len__(self) -> int:
        return self.count
