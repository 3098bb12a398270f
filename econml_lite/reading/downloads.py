"""Fetch the catalogue's files from their pinned addresses, or find them in a folder."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DataError

FOLDER_VARIABLE = "ECONML_LITE_DATA"
_HOST = "https://raw.githubusercontent.com"


class Source(NamedTuple):
    address: str
    file: str  # its name in a folder of downloads
    sha256: str

    def is_in(self, folder: Path) -> bool:
        path = folder / self.file
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def sources(entry: dict[str, Any]) -> list[Source]:
    """The places that hold a catalogue entry's data, in the order in which to try them."""
    places = [entry, entry | entry["mirror"]] if "mirror" in entry else [entry]
    return [
        Source(
            f"{_HOST}/{place['repository']}/{place['commit']}/{place['path']}",
            place.get("save_as", Path(place["path"]).name),
            place["sha256"],
        )
        for place in places
    ]


def locate(entry: dict[str, Any]) -> Path:
    """The entry's file: in the offline folder if one is named, or else in the cache."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        return _from_offline_folder(entry, Path(os.path.expanduser(folder)))
    import pooch

    cache = pooch.os_cache("econml_lite")
    try:
        return find(entry, cache) or download(entry, cache)
    except DataError as error:
        first = sources(entry)[0]
        raise DataError(
            f"{error}\nTry again, or fetch {first.file} some other way and put it in {cache} or "
            f"in a folder that {FOLDER_VARIABLE} names."
        ) from None


def find(entry: dict[str, Any], folder: Path) -> Path | None:
    """The entry's file in a folder, if it is there and is whole."""
    for source in sources(entry):
        if source.is_in(folder):
            return folder / source.file
    return None


def download(entry: dict[str, Any], folder: Path) -> Path:
    """Save the entry's file from the first source that gives the published bytes."""
    import pooch

    failures = []
    for source in sources(entry):
        try:
            # pooch writes to a temporary file, and moves it into place once the checksum agrees.
            pooch.retrieve(source.address, f"sha256:{source.sha256}", source.file, folder)
        except (OSError, ValueError) as error:
            failures.append(f"\n  {source.address}: {_cause(error)}")
            continue
        path = folder / source.file
        with suppress(OSError):  # a memory stick has no permissions
            path.chmod(0o644)  # a temporary file is private, and a class must read this one
        return path
    raise DataError(f"Could not download {sources(entry)[0].file}.{''.join(failures)}")


def check_not_in_the_way(entry: dict[str, Any], folder: Path) -> None:
    """A download is whole or absent, so another file of its name is the user's own."""
    for source in sources(entry):
        if (folder / source.file).exists():
            raise DataError(
                f"{folder / source.file} is not the published file (its checksum differs), and "
                "was left as it is. Move or delete it."
            )


def _cause(error: OSError | ValueError) -> str:
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, exceptions.SSLError):
        return "no secure connection; behind a proxy, name its certificate in REQUESTS_CA_BUNDLE"
    if isinstance(error, exceptions.ConnectionError | exceptions.Timeout):
        return "no connection"
    if isinstance(error, exceptions.ChunkedEncodingError):
        return "the connection broke"
    if isinstance(error, OSError):
        return str(error)
    return "what arrived is not the published file (its checksum differs)"


def _from_offline_folder(entry: dict[str, Any], folder: Path) -> Path:
    if path := find(entry, folder):
        return path
    first = sources(entry)[0]
    named = f"{folder}, the folder that {FOLDER_VARIABLE} names"
    if not folder.is_dir():
        problem = f"There is no {named}. Correct its name, or run"
    elif (folder / first.file).exists():
        problem = (
            f"{first.file} is not the published file (its checksum differs) in {named}. "
            "Delete it and run"
        )
    else:
        problem = f"{first.file} is not in {named}. Run"
    raise DataError(
        f'{problem} `econml-lite --download "{folder}"`, or save {first.address} there unchanged. '
        f"With {FOLDER_VARIABLE} unset, a data set is downloaded when it is first used."
    )
