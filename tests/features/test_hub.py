"""Downloads from a mock hub on the loopback interface, into an empty cache."""

import hashlib
import importlib
import io
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from stance_sweep.core.errors import UserError
from stance_sweep.features import hub
from stance_sweep.features.pretrained_model import PretrainedModel
from stance_sweep.features.sources import ModelSource
from tiny_bert import write_tiny_bert

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow  # imports transformers

SOURCE = ModelSource("synthetic/encoder", "a" * 40)


def compute_etag(data):
    return hashlib.sha1(data).hexdigest()


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.read_resource()
        if "/resolve/" in self.path and self.server.error_codes:
            self.send_response(self.server.error_codes.pop(0))
        elif body:
            self.send_response(200)
        else:
            self.send_response(404)
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", SOURCE.key)
        self.send_header("ETag", compute_etag(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD

    def read_resource(self):
        """Return a file or the repository's listing; empty if the path names neither."""
        name = self.path.partition("?")[0].rpartition("/")[2]
        files = {file.name: file.read_bytes() for file in self.server.directory.iterdir()}
        if "/tree/" in self.path and name == SOURCE.key:
            entries = [
                {"type": "file", "path": path, "size": len(data), "oid": compute_etag(data)}
                for path, data in files.items()
            ]
            return json.dumps(entries).encode()
        if "/revision/" in self.path:
            siblings = [{"rfilename": path} for path in files]
            info = {"id": SOURCE.model, "sha": SOURCE.key, "siblings": siblings}
            return json.dumps(info).encode()
        return files.get(name, b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    from huggingface_hub import constants
    from huggingface_hub.utils import _http

    server = HTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.directory = write_tiny_bert(tmp_path / "repository")
    server.error_codes = []
    server.backoff_seconds = []
    endpoint = f"http://127.0.0.1:{server.server_port}"
    home = tmp_path / "home"
    # Before ENDPOINT changes: this shared client keeps the value that it first sees.
    monkeypatch.setattr(transformers.utils.hub.hf_api(), "endpoint", endpoint)
    overrides = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in overrides.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    clock = SimpleNamespace(**vars(_http.time) | {"sleep": server.backoff_seconds.append})
    monkeypatch.setattr(_http, "time", clock)

    def create_client():
        client = _http.default_client_factory()
        client.event_hooks["request"].insert(0, require_mock_endpoint)
        return client

    def require_mock_endpoint(request):
        if not str(request.url).startswith(endpoint):
            pytest.fail(f"request outside the mock hub: {request.url}")

    def stop_server():
        server.shutdown()
        server.server_close()

    server.stop = stop_server
    _http.set_client_factory(create_client)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    stop_server()
    _http.set_client_factory(_http.default_client_factory)


def download_and_get_messages():
    messages = []
    hub.download_encoder(SOURCE, SimpleNamespace(say=messages.append))
    return messages


def shard_weights(directory):
    network = transformers.AutoModel.from_pretrained(directory)
    (directory / "model.safetensors").unlink()
    network.save_pretrained(directory, max_shard_size="10KB")
    assert len(list(directory.glob("*.safetensors"))) > 1


@pytest.mark.parametrize("is_sharded", [False, True])
def test_download_encoder_announces_a_download_once_and_then_works_offline(mock_hub, is_sharded):
    if is_sharded:
        shard_weights(mock_hub.directory)
    assert hub.resolve_revision(SOURCE.model) == SOURCE.key
    assert download_and_get_messages() == [
        "Downloading synthetic/encoder from Hugging Face, once: 0 MB."
    ]
    mock_hub.stop()
    assert hub.resolve_revision(SOURCE.model) == SOURCE.key
    assert download_and_get_messages() == []
    PretrainedModel(SOURCE.model, SOURCE.key)
    assert mock_hub.backoff_seconds == []


def test_download_encoder_completes_an_interrupted_sharded_download(mock_hub, tmp_path):
    shard_weights(mock_hub.directory)
    download_and_get_messages()
    shard = next((tmp_path / "home").rglob("snapshots/*/model-00002-*"))
    shard.unlink()
    assert len(download_and_get_messages()) == 1 and shard.exists()


@pytest.mark.parametrize("status_code", [429, 503])
def test_hub_requests_are_retried_after_a_transient_error(mock_hub, status_code):
    mock_hub.error_codes = [status_code] * 3
    assert hub.resolve_revision(SOURCE.model) == SOURCE.key
    mock_hub.error_codes = [status_code] * 3
    assert len(download_and_get_messages()) == 1
    assert len(mock_hub.backoff_seconds) == 4


def test_resolve_revision_reports_a_persistent_outage(mock_hub):
    mock_hub.error_codes = [503] * 100
    with pytest.raises(UserError, match=r"(?s)503.*again later"):
        hub.resolve_revision(SOURCE.model)


def test_resolve_revision_fails_without_retries_when_offline_or_forbidden(mock_hub):
    mock_hub.error_codes = [403]
    with pytest.raises(UserError, match="403"):
        hub.resolve_revision(SOURCE.model)
    mock_hub.stop()
    with pytest.raises(UserError, match="cannot load the encoder"):
        hub.resolve_revision(SOURCE.model)
    assert mock_hub.backoff_seconds == []


@pytest.fixture
def sentencepiece_directory(tmp_path):
    """An encoder whose only tokenizer file is a SentencePiece model, as DeBERTa-v3's is."""
    import sentencepiece

    directory = tmp_path / "sentencepiece"
    source = write_tiny_bert(tmp_path / "source", "deberta-v2")
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("tok*", "vocab*"))
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"]),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (directory / "spm.model").write_bytes(model.getvalue())
    return directory


def test_load_tokenizer_reads_a_sentencepiece_model(sentencepiece_directory):
    tokenizer = hub.load_tokenizer(str(sentencepiece_directory), "")
    assert "".join(tokenizer.tokenize("lazy fox")) == "▁lazy▁fox"


def test_load_tokenizer_names_the_extra_without_sentencepiece(sentencepiece_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    # transformers has already cached that the package is installed.
    converters = importlib.import_module("transformers.convert_slow_tokenizer")
    monkeypatch.setattr(
        converters, "requires_backends", lambda *_: importlib.import_module("sentencepiece")
    )
    with pytest.raises(UserError, match=r"SentencePiece.*pip install .*\[transformers\]"):
        hub.load_tokenizer(str(sentencepiece_directory), "")
