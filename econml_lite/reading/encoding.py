"""The encoding of a file's text."""

from collections.abc import Iterator

import pyarrow as pa

from ..errors import DataError

_BLOCK = 2**18  # bytes
_READ = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def blocks(content: bytes | pa.Buffer) -> Iterator[bytes]:
    return (bytes(content[at : at + _BLOCK]) for at in range(0, len(content), _BLOCK))


def encoding_of(content: bytes | pa.Buffer) -> str:
    import chardet

    # Plain English letters are the same in all of them, so the sample starts where those end.
    start = _BLOCK * next((at for at, each in enumerate(blocks(content)) if not each.isascii()), 0)
    sample = bytes(content[start : start + 3 * _BLOCK])
    found = chardet.detect(sample, max_bytes=2 * _BLOCK, include_encodings=_READ)["encoding"]
    if found is None:
        raise DataError("it is not text. Correct its extension, or save it as CSV UTF-8.")
    return found.lower()
