"""Writes a batch's files so that a crash leaves them readable."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from handrail.errors import InputError
from handrail.storage import replacing

_Record = TypeVar("_Record")


class AppendOnlyFile(Generic[_Record]):
    """A JSONL file of dataclasses. Read it to its end before appending."""

    def __init__(self, path: Path, kind: type[_Record], description: str) -> None:
        self.path = path
        self._adapter = TypeAdapter(kind)
        self._description = description
        self._size = 0
        self._separator = b""  # a newline, if the last record lacks one

    def read(self) -> Iterator[_Record]:
        if not self.path.exists():
            return
        with self.path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                is_whole = line.endswith(b"\n")
                try:
                    record = self._adapter.validate_python(json.loads(line))
                except ValueError:
                    if not is_whole:  # cut short by a crash
                        return
                    where = f"line {number} of {self.path}"
                    raise InputError(f"{where} is not {self._description}") from None
                self._size += len(line)
                self._separator = b"" if is_whole else b"\n"
                yield record

    def append(self, record: _Record) -> None:
        line = json.dumps(self._adapter.dump_python(record)).encode() + b"\n"
        with self.path.open("ab") as file:
            file.truncate(self._size)
            written = file.write(self._separator + line)
            file.flush()
            os.fsync(file.fileno())
        self._size += written
        self._separator = b""


def write_lines(file: Path, lines: Iterable[str]) -> None:
    with replacing(file) as draft, draft.open("w", encoding="utf-8") as writing:
        writing.writelines(f"{line}\n" for line in lines)
