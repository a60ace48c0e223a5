"""Downloads and entry points, from a server on this machine."""

import hashlib
import http.server
import io
import json
import sys
import threading
import zipfile
from urllib.error import HTTPError

import pytest

import eagerflow as ef
from eagerflow import hub
from eagerflow.hub import _cache, _github

HUBCONF = '''
dependencies = ["numpy"]

def scaled(x, by=2):
    """Scales."""
    import hub_test_helper
    return hub_test_helper.BASE + x * by

def _private(): ...
'''


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as made:
        made.files, made.asked, made.withheld, made.url = {}, [], 0, f"http://127.0.0.1:{made.server_port}"
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
        monkeypatch.setattr(_github, "_SITE", made.url)
        monkeypatch.setattr(_github, "_API", made.url)
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def checkpoint():
    ef.save({"w": ef.arange(3)}, buffer := io.BytesIO())
    return buffer.getvalue()


def test_the_folder_follows_the_environment_until_it_is_set(monkeypatch):
    monkeypatch.setattr(_cache, "_chosen_folder", None)
    monkeypatch.delenv("TORCH_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", "/cache")
    assert hub.get_dir() == "/cache/torch/hub"
    monkeypatch.setenv("TORCH_HOME", "/torch")
    assert hub.get_dir() == "/torch/hub"
    hub.set_dir("/chosen")
    assert hub.get_dir() == "/chosen"


def test_a_download_shows_its_progress_unless_told_not_to(server, tmp_path, capsys):
    server.files["/big"] = body = bytes(300_000)
    hub.download_url_to_file(f"{server.url}/big", tmp_path / "a", hashlib.sha256(body).hexdigest()[:8])
    assert "0.3 of 0.3 MB (100%)" in capsys.readouterr().err
    hub.download_url_to_file(f"{server.url}/big", str(tmp_path / "b"), progress=False)
    assert not capsys.readouterr().err
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == body


@pytest.mark.parametrize(
    ("path", "withheld", "prefix", "error", "message"),
    [
        ("/new", 0, "0123abcd", RuntimeError, "invalid hash"),
        ("/new", 5, None, RuntimeError, "5 bytes early"),
        ("/gone", 0, None, HTTPError, "404"),
    ],
)
def test_a_failed_download_leaves_the_old_file(server, tmp_path, path, withheld, prefix, error, message):
    server.files["/new"], server.withheld = b"new", withheld
    (tmp_path / "file").write_bytes(b"old")
    with pytest.raises(error, match=message):
        hub.download_url_to_file(server.url + path, tmp_path / "file", prefix)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_checkpoint_is_downloaded_once_and_again_if_damaged(server, tmp_path):
    body = checkpoint()
    name = f"net-{hashlib.sha256(body).hexdigest()[:8]}.pth"
    server.files[f"/{name}?v=1"] = body

    def load():
        return hub.load_state_dict_from_url(f"{server.url}/{name}?v=1", check_hash=True)["w"].tolist()

    assert load() == load() == [0, 1, 2] and len(server.asked) == 1
    (tmp_path / "home" / "hub" / "checkpoints" / name).write_bytes(body[:-9])
    assert load() == [0, 1, 2] and len(server.asked) == 2


def test_a_zipped_checkpoint_under_another_name(server, tmp_path):
    server.files["/old.zip"] = zipped({"old.pth": checkpoint()})
    state = hub.load_state_dict_from_url(
        f"{server.url}/old.zip", tmp_path / "models", "meta", file_name="kept"
    )
    assert state["w"].is_meta and (tmp_path / "models" / "kept").is_file()


def test_a_local_folder(tmp_path):
    (tmp_path / "hubconf.py").write_text(HUBCONF)
    (tmp_path / "hub_test_helper.py").write_text("BASE = 100")
    assert hub.list(tmp_path, source="local") == ["scaled"]
    assert hub.help(tmp_path, "scaled", source="local") == "Scales."
    assert hub.load(str(tmp_path), "scaled", 2, by=3, source="local") == 106
    with pytest.raises(RuntimeError, match=r"'other'.*\['scaled'\]"):
        hub.load(tmp_path, "other", source="local")
    (tmp_path / "hubconf.py").write_text("dependencies = ['no_such_package']")
    with pytest.raises(RuntimeError, match="no_such_package"):
        hub.list(tmp_path, source="local")
    assert str(tmp_path) not in sys.path


def publish(server, value):
    server.files["/owner/repo/zipball/master"] = zipped({"top/hubconf.py": f"def value(): return {value}"})
    pages = {"branches?per_page=100&page=1": [{"name": "master", "commit": {"sha": "abc123"}}]}
    for page in ("branches?per_page=100&page=2", "tags?per_page=100&page=1", *pages):
        server.files[f"/repos/owner/repo/{page}"] = json.dumps(pages.get(page, [])).encode()


def test_a_repository_is_kept_until_it_is_reloaded(server, tmp_path):
    publish(server, 1)
    assert hub.load("owner/repo", "value", trust_repo=True) == 1
    publish(server, 1000)
    server.asked.clear()
    assert hub.load("owner/repo", "value") == 1 and not server.asked
    server.withheld = 9
    with pytest.raises(RuntimeError, match="early"):
        hub.load("owner/repo:master", "value", force_reload=True, skip_validation=True)
    server.withheld = 0
    assert hub.load("owner/repo", "value") == 1
    assert hub.load("owner/repo", "value", force_reload=True) == 1000
    kept = sorted(each.name for each in (tmp_path / "home" / "hub").iterdir())
    assert kept == ["owner_repo_master", "trusted_list"]


def test_a_repository_needs_trust_and_a_ref_of_its_own(server, monkeypatch):
    publish(server, 1)
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    with pytest.raises(RuntimeError, match="trust_repo=True"):
        hub.list("owner/repo")
    assert not server.asked
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert hub.list("owner/repo") == ["value"]
    with pytest.raises(ValueError, match="fork"):
        hub.list("owner/repo:fff999")
    with pytest.raises(ValueError, match="owner/name"):
        hub.list("just-a-name")


def test_a_check_that_cannot_be_made_is_said(tmp_path):
    ef.save({"n": 1}, source := tmp_path / "model.pt")
    with pytest.warns(UserWarning, match="model.pt is not checked"):
        assert ef.hub.load_state_dict_from_url(source.as_uri(), tmp_path / "kept", check_hash=True) == {
            "n": 1
        }
