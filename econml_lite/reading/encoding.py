"""The encoding of a file's text."""

import re
from collections.abc import Iterator

import pyarrow as pa

from ..errors import DataError

_BLOCK = 2**18  # bytes
_READ = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_CODE_PAGES = [f"cp{page}" for page in (*range(1250, 1258), 850, 874, 932, 949)]
_CODE_PAGES += ["gb18030", "big5", "koi8-r", "iso8859-2", "mac-roman"]
_SURE = 0.15  # chardet's confidence in a list of words, above which its guess has held
_SYMBOLS = "®™©°²µ£€–—’\u00a0".encode("cp1252")  # which belong to no language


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
    return _code_page(sample) if found == "Windows-1252" else found.lower()


def _code_page(sample: bytes) -> str:
    """Almost any bytes pass for Windows-1252. Only the accented words can show otherwise."""
    import chardet

    text = _accented_words(sample)
    best, *others = chardet.detect_all(text, ignore_threshold=True, include_encodings=_CODE_PAGES)
    close = [best, *(each for each in others if each["confidence"] >= 0.75 * best["confidence"])]
    readings = [text.decode(each["encoding"] or "cp1252", "replace") for each in close]
    if text.decode("cp1252", "replace") in readings:
        return "cp1252"
    if best["encoding"] and best["confidence"] >= _SURE and len(set(readings)) == 1:
        return best["encoding"]
    raise DataError(
        f"its text is not UTF-8, and its encoding is unclear: perhaps {best['encoding']} "
        f"({readings[0].strip()[:30]!r}). Save it as UTF-8, or read it with pandas or pyreadstat, "
        "giving encoding=, and pass the frame."
    )


def _accented_words(sample: bytes) -> bytes:
    lines = [line for line in sample.splitlines() if not line.isascii()][:2000]
    words = []
    for word in dict.fromkeys(re.findall(rb"[A-Za-z]{0,30}[\x80-\xff][@-\xff]*", b" ".join(lines))):
        if word.isupper() and re.search(b"[A-Z]{2}", word):  # chardet expects small letters
            word = word.decode("latin-1").lower().encode("latin-1")
        if len(word) > 1 and not word.translate(None, _SYMBOLS).isascii():
            words.append(word)
    return b" ".join([b"", *words, b""])
