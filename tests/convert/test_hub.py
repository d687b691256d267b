"""hf:// sources, through huggingface_hub and a local server that stands in for the hub."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from pyspk.convert.provenance import Provenance
from pyspk.convert.sources import import_model, resolve_model
from pyspk.model.card import model_identity
from pyspk.util.errors import UserError
from tests.convert.published import onnx_embedder, publish
from tests.helpers import ROOT, write

COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    """Serves hub/OWNER/NAME/COMMIT/."""

    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        parts = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+))?/?(.*)", path)
        if parts and parts[1].startswith("status/"):
            status, _, code = parts[1].removeprefix("status/").partition("-")
            return self.answer(int(status), **({"X_Error_Code": code} if code else {}))
        if parts is None or not (self.server.root / parts[1]).is_dir():
            return self.answer(404, X_Error_Code="RepoNotFound")
        repository, action, revision, name = parts.groups()
        commit = COMMITS.get(revision or "main", revision)
        if not (folder := self.server.root / repository / commit).is_dir():
            return self.answer(404, X_Error_Code="RevisionNotFound")
        if action == "resolve":
            if self.command == "GET":
                self.server.downloads.append(name)
            content = (folder / name).read_bytes()
            return self.answer(200, content, ETag=hashlib.sha1(content).hexdigest(), X_Repo_Commit=commit)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        listing = {"id": repository, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        if action == "tree":
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
        return self.answer(200, json.dumps(listing).encode(), Content_Type="application/json")

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.downloads = tmp_path / "hub", []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hf")}
    settings |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_download_revision_cache_and_offline(hub, monkeypatch):
    main, tagged = (Path("hub/owner/model", commit) for commit in COMMITS.values())
    publish("speechbrain-xvector", main)
    write(main / "README.md", "---\nlicense: mit\n---\n")
    publish("wespeaker-resnet34", tagged)
    import_model("hf://owner/model", Path("model"))
    found = Provenance.read(Path("model"))
    assert (found.source, found.revision, found.licence) == ("hf://owner/model", COMMITS["main"], "mit")
    assert sorted(hub.downloads) == ["README.md", "embedding_model.ckpt", "hyperparams.yaml"]
    assert Provenance.read(resolve_model("hf://owner/model@v1")).family == "WeSpeaker ResNet34"

    hub.downloads.clear()
    cached = resolve_model("hf://owner/model")
    assert model_identity(cached) == model_identity(Path("model")) and not hub.downloads
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve_model("hf://owner/model") == cached
    with pytest.raises(UserError, match="not in the cache, and HF_HUB_OFFLINE"):
        resolve_model("hf://owner/other")


def test_a_pyspk_model_on_the_hub(hub):
    stored = ROOT / "tests/formats/v1/model"
    for file in filter(Path.is_file, stored.iterdir()):  # Using the model caches its graph in a folder there.
        write(Path("hub/owner/model", COMMITS["main"], file.name), file.read_bytes())
    assert model_identity(resolve_model("hf://owner/model")) == model_identity(stored)


def test_refusals(hub):
    folder = Path("hub/owner/wavlm", COMMITS["main"])
    write(folder / "config.json", '{"architectures": ["WavLMForXVector"]}')
    write(folder / "pytorch_model.bin", "large")
    for source, words in [
        ("hf://owner/wavlm", "WavLMForXVector is not supported"),
        ("hf://owner/wavlm@v9", "no such revision"),
        ("hf://owner/absent", "no such model"),
        ("hf://owner", "hf://OWNER/NAME"),
        ("owner/wavlm", "hf://OWNER/NAME"),
    ]:
        with pytest.raises(UserError, match=words):
            resolve_model(source)
    assert hub.downloads == ["config.json"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [("403", "forbidden"), ("403-GatedRepo", "gated"), ("404", "no such model"), ("429", "Wait"), ("502", "error 502")],
)
def test_an_error_of_the_hub_is_told_by_its_cause(hub, answer, words):
    with pytest.raises(UserError, match=words) as refusal:
        resolve_model(f"hf://status/{answer}")
    assert "out of reach" not in str(refusal.value)


def test_a_hub_that_is_down_is_out_of_reach(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError, match="out of reach"):
        resolve_model("hf://owner/model")


def test_only_the_file_that_is_the_model_is_downloaded(hub):
    folder = Path("hub/owner/model", COMMITS["main"])
    publish("wespeaker-resnet34", folder).rename(folder / "model_5.pt")  # As in WeSpeaker's CN-Celeb model.
    onnx_embedder(folder / "copy [1].onnx")
    assert Provenance.read(resolve_model("hf://owner/model")).weights_file == "model_5.pt"
    assert sorted(hub.downloads) == ["config.yaml", "model_5.pt"]
    assert Provenance.read(resolve_model("hf://owner/model/copy [1].onnx@main")).revision == COMMITS["main"]
    with pytest.raises(UserError, match="has no file 'absent.onnx'"):
        resolve_model("hf://owner/model/absent.onnx")


def test_an_architecture_that_pyspk_lacks_comes_from_its_onnx_copy(hub, monkeypatch):
    folder = Path("hub/owner/model", COMMITS["main"])
    write(folder / "config.yaml", "model: Gemini_DF_ResNet114\nmodel_args: {}")
    write(folder / "avg_model.pt", "not read")
    onnx_embedder(folder / "gemini.onnx")
    model = resolve_model("hf://owner/model")
    assert (model.name, Provenance.read(model).family) == ("model", "WeSpeaker ONNX")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert resolve_model("hf://owner/model") == model


def test_pyannotes_weights_are_fetched(hub):
    write(Path("hub/owner/model", COMMITS["main"], "pytorch_model.bin"), "damaged")
    with pytest.raises(UserError, match="pytorch_model.bin: this is not a complete file"):
        resolve_model("hf://owner/model")
