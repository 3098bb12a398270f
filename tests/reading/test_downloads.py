"""Downloads, against a server on loopback that stands in for the real host."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import pandas as pd
import pytest
from support import mirror

from econml_lite import DataError, codebook, load_data
from econml_lite.cli import main
from econml_lite.reading import downloads
from econml_lite.reading.catalogue import entries

JUICE = b"sales,price\n10,1.5\n20,2.5\n"
ALTERED = JUICE.replace(b"10", b"99")
DOWNLOADED = [name for name, entry in entries().items() if "package" not in entry]


def address(name, choice=0):
    return urlsplit(downloads.sources(entries()[name])[choice].address).path


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Offers `files`, by address. Each is cut short if its address is in `cut`."""
    state = SimpleNamespace(files={}, cut=set(), requests=[], cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            if self.path not in state.files:
                self.send_error(404)
                return
            body = state.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:15] if self.path in state.cut else body)

        def log_message(self, *_):
            pass

    def stop():
        listener.shutdown()
        listener.server_close()

    listener = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
    state.stop = stop
    monkeypatch.setattr(downloads, "_HOST", f"http://127.0.0.1:{listener.server_port}")
    monkeypatch.setattr("pooch.os_cache", lambda project: state.cache)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield state
    stop()


@pytest.fixture
def site(server, monkeypatch):
    """The first source of every data set gives one small table, and no folder is named."""
    monkeypatch.delenv("ECONML_LITE_DATA", raising=False)
    for name in DOWNLOADED:
        monkeypatch.setitem(entries()[name], "sha256", hashlib.sha256(JUICE).hexdigest())
        server.files[address(name)] = JUICE
    return server


def test_a_data_set_is_downloaded_once_from_its_pinned_address(site):
    assert load_data("oj")["sales"].tolist() == load_data("oj")["sales"].tolist() == [10, 20]
    assert site.requests == [
        "/TaddyLab/BDS/1191b354a7b6e5dafd16de863eeb84267d693b9e/examples/oj.csv"
    ]


def test_a_damaged_cache_is_downloaded_again(site):
    load_data("oj")
    (site.cache / "oj.csv").write_bytes(ALTERED)
    assert load_data("oj")["sales"].tolist() == [10, 20]


@pytest.mark.parametrize("cause", ["404 Not Found", "checksum differs", "connection broke"])
def test_a_bad_download_says_why_and_leaves_nothing_behind(site, cause):
    if cause == "404 Not Found":
        site.files.clear()
    elif cause == "checksum differs":
        site.files[address("oj")] = ALTERED
    else:
        site.cut.add(address("oj"))
    with pytest.raises(DataError, match=rf"Could not download oj\.csv\.\n.*{cause}"):
        load_data("oj")
    assert list(site.cache.iterdir()) == []


def test_without_a_network_the_error_says_what_to_put_where(site):
    site.stop()
    with pytest.raises(DataError, match="no connection") as caught:
        load_data("oj")
    assert codebook("oj").source in str(caught.value)
    assert str(site.cache) in str(caught.value)
    (site.cache / "oj.csv").write_bytes(JUICE)
    assert len(load_data("oj")) == 2


def test_a_named_folder_is_checked_and_replaces_the_network(site, monkeypatch, tmp_path):
    folder = tmp_path / "class"
    monkeypatch.setenv("ECONML_LITE_DATA", str(folder))
    with pytest.raises(DataError, match=r"There is no .*class"):
        load_data("oj")
    folder.mkdir()
    with pytest.raises(DataError, match=r"oj\.csv is not in .* --download"):
        load_data("oj")
    (folder / "oj.csv").write_bytes(JUICE[:-4])
    with pytest.raises(DataError, match="checksum"):
        load_data("oj")
    (folder / "oj.csv").write_bytes(JUICE)
    assert len(load_data("oj")) == 2
    assert site.requests == []


def test_the_command_goes_on_after_a_failure_and_resumes(site, tmp_path, capsys, monkeypatch):
    folder = tmp_path / "my class" / "data"
    site.cut.add(address("penn"))
    assert main(["--download", str(folder)]) == 1
    assert f"lacks 1 of the {len(DOWNLOADED)} data sets: penn." in capsys.readouterr().err
    assert len(list(folder.iterdir())) == len(DOWNLOADED) - 1

    site.cut.clear()
    site.requests.clear()
    assert main(["--download", str(folder)]) == 0
    assert site.requests == [address("penn")]
    assert capsys.readouterr().out.count("already there") == len(DOWNLOADED) - 1
    assert all(path.stat().st_mode & 0o004 for path in folder.iterdir())  # others can read it

    site.stop()
    monkeypatch.setenv("ECONML_LITE_DATA", str(folder))
    assert len(load_data("oj")) == 2


def test_the_command_leaves_the_users_own_file_alone(site, tmp_path, capsys):
    (tmp_path / "oj.csv").write_bytes(ALTERED)
    assert main(["--download", str(tmp_path)]) == 1
    assert "left as it is" in capsys.readouterr().out
    assert main(["--download", str(tmp_path / "oj.csv")]) == 1
    assert "is a file" in capsys.readouterr().err
    assert (tmp_path / "oj.csv").read_bytes() == ALTERED


def test_the_command_does_not_ignore_a_formula(site, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["wage ~ female", "wages", "--download", str(tmp_path)])
    assert "a folder alone" in capsys.readouterr().err
    assert site.requests == []


def test_a_mirror_is_held_to_the_same_checksum(site, tmp_path):
    site.files[address("ajr")] = site.files[address("ajr", 1)] = ALTERED
    assert main(["--download", str(tmp_path)]) == 1
    site.files[address("ajr", 1)] = JUICE
    assert main(["--download", str(tmp_path)]) == 0
    assert (tmp_path / "AJR.rda").read_bytes() == JUICE


def test_the_text_copy_of_cps2012_gives_the_same_data(server, monkeypatch):
    stored = load_data(mirror() / "pay.discrimination.Rdata")
    expected = load_data("cps2012")
    text = stored.to_csv(index=False, float_format="%.15g", lineterminator="\n")
    server.files[address("cps2012", 1)] = text.encode()
    monkeypatch.delenv("ECONML_LITE_DATA")
    pd.testing.assert_frame_equal(load_data("cps2012"), expected, rtol=1e-14, atol=0)
    assert os.listdir(server.cache) == ["pay.discrimination.csv"]

    server.stop()
    monkeypatch.setenv("ECONML_LITE_DATA", str(server.cache))
    assert load_data("cps2012").shape == expected.shape
