"""Decoding of text files."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import webencodings

from schemas.errors import InputError
from stages.ingest.files.limits import MAX_TABLE_BYTES, check_size

_CHUNK_BYTES = 2**16
_ADVICE = "Pass --encoding with its encoding, such as gbk, cp1252 or utf-16-le."


def read_text(path: Path, encoding: str | None) -> str:
    return "".join(iter_text_chunks(path, encoding))


def iter_text_chunks(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield the text of `path`, decoded by its byte order mark, or else as `encoding` or UTF-8."""
    check_size("the file", path.stat().st_size, MAX_TABLE_BYTES)
    name = encoding or "UTF-8"
    try:
        codec = webencodings.Encoding(name, codecs.lookup(name))
        with path.open("rb") as file:
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            for text in webencodings.iter_decode(chunks, codec, errors="strict")[0]:
                if "\0" in text:
                    raise InputError(f"the file is not {name} text. Check the extension. {_ADVICE}")
                yield text
    except LookupError as error:
        raise InputError(f"--encoding {name} is unknown. {_ADVICE}") from error
    except UnicodeError as error:
        raise InputError(f"the file is not {name} text. {_ADVICE}") from error
