"""Reads records from JSON, JSONL and Parquet files, and fetches such files from the Hub."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from handrail import extras
from handrail.errors import HandrailError, InputError, trying_to

_MOST_BYTES = 2 << 30
_CHUNK = 1 << 20
_VISIBLE = re.compile(r"\S")


def read_records(file: Path) -> Iterator[dict[str, Any]]:
    """A file holds objects: one after another, in a list, or in an object keyed by id."""
    with trying_to(f"read {file}"):
        if file.stat().st_size > _MOST_BYTES:
            raise InputError(f"{file} is over 2 GB, the limit for records")
        for value in _parquet(file) if file.suffix.lower() == ".parquet" else _json(file):
            if isinstance(value, dict) and all(isinstance(v, dict) for v in value.values()):
                value = [{"instance_id": key} | each for key, each in value.items()]
            for record in value if isinstance(value, list) else [value]:
                if not isinstance(record, dict):
                    raise InputError(f"{file} holds {record!r:.40} where an object should be")
                # A table has a null wherever a row lacks a column.
                yield {key: each for key, each in record.items() if each is not None}


def _json(file: Path) -> Iterator[Any]:
    """Holds little more than one value at a time, so that JSONL is streamed."""
    decoder = json.JSONDecoder()
    text = ""
    position = 0
    lines = total = 0  # of what has been dropped from `text`, and of what has been read
    try:
        with file.open("rb") as data:
            stream = io.TextIOWrapper(data, "utf-8-sig", newline="")
            is_over = False
            while True:
                try:
                    while start := _VISIBLE.search(text, position):
                        value, position = decoder.raw_decode(text, start.start())
                        yield value
                except json.JSONDecodeError as error:
                    if is_over or not _may_be_unfinished(error):
                        raise
                if is_over:
                    return
                lines += text.count("\n", 0, position)
                more = stream.read(max(_CHUNK, len(text) - position))
                text = text[position:] + more
                position = 0
                is_over = not more
                if (total := total + len(more)) > _MOST_BYTES:
                    raise InputError(f"{file} is over 2 GB, the limit for records")
    except UnicodeError:
        raise InputError(f"{file} is not UTF-8 text; use JSON, JSONL or .parquet") from None
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 15) : error.pos + 25]
        where = f"{error.msg}: line {lines + error.lineno} column {error.colno}"
        raise InputError(f"{file} is not JSON or JSONL: {where}, near {near!r}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON or JSONL: {error}") from None
    except MemoryError:
        raise InputError(f"{file} does not fit in memory; give it as JSONL, or in parts") from None


def _may_be_unfinished(error: json.JSONDecodeError) -> bool:
    """A string that is cut short is reported at its start, and anything else near its end."""
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16


def _parquet(file: Path) -> Iterator[Any]:
    extras.require("pyarrow", "datasets", "Reading Parquet")
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(256):
            yield batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{file} is not Parquet: {error}") from None


def hub_files(repository: str, split: str, subset: str | None) -> list[Path]:
    """The Parquet files of a split. They are cached, and then need no network."""
    extras.require("huggingface_hub", "datasets", "A data set from the Hugging Face Hub")
    import huggingface_hub

    patterns = [f"{subset or 'data'}/{split}-*.parquet", f"{subset or 'data'}/{split}.parquet"]
    try:
        folder = huggingface_hub.snapshot_download(
            repository, repo_type="dataset", allow_patterns=patterns
        )
    except huggingface_hub.errors.RepositoryNotFoundError:
        raise InputError(f"{repository} is neither a file nor a data set on the Hub") from None
    except Exception as error:  # of the network, in many types
        cause = " ".join(str(error).split())[:300]
        raise HandrailError(f"cannot fetch {repository} from the Hub: {cause}") from None
    files = sorted(file for pattern in patterns for file in Path(folder).glob(pattern))
    if not files:
        raise InputError(f"{repository} has no {patterns[0]}; download its file and name that")
    return files
