import hashlib
import os
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from huggingface_hub import constants

from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.voices import fetch_weights, load_speaker_embedder
from livekit_vibeasr.engines.voices.weights import CAMPPLUS, ENCODERS, RESEMBLYZER

CONTENT = b"not really weights"
NAMES = pytest.mark.parametrize("name", ENCODERS)


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """An empty cache, and a folder that is both pip's only source and a local server's root."""
    hub = tmp_path / "hub"
    hub.mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(hub))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=hub)) as server:
        url = f"http://127.0.0.1:{server.server_port}/{CAMPPLUS.file}"
        monkeypatch.setitem(ENCODERS, "campplus", replace(CAMPPLUS, sha256=sha256, source=url))
        monkeypatch.setitem(ENCODERS, "resemblyzer", replace(RESEMBLYZER, sha256=sha256))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield hub
        server.shutdown()


def publish(hub, content):
    (hub / CAMPPLUS.file).write_bytes(content)
    with zipfile.ZipFile(hub / "Resemblyzer-0.1.4-py3-none-any.whl", "w") as wheel:
        wheel.writestr("resemblyzer/pretrained.pt", content)
        wheel.writestr("Resemblyzer-0.1.4.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr(
            "Resemblyzer-0.1.4.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: Resemblyzer\nVersion: 0.1.4\nRequires-Dist: webrtcvad\n",
        )


def cached(hub):
    return [path for path in (hub.parent / "cache").rglob("*") if path.is_file()]


@NAMES
def test_weights_are_downloaded_once_and_checked_at_each_use(hub, monkeypatch, name):
    publish(hub, CONTENT)

    found, path = fetch_weights(name)
    assert (found, cached(hub), path.read_bytes()) == (name, [path], CONTENT)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_weights(name) == (name, path)
    with pytest.raises(ModelError, match="cannot load the voice encoder"):
        load_speaker_embedder(name)

    path.write_bytes(b"damaged")
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        fetch_weights(name)


@NAMES
def test_a_download_with_the_wrong_checksum_is_not_kept(hub, name):
    publish(hub, b"something else")

    with pytest.raises(ModelError, match="wrong checksum"):
        fetch_weights(name)
    assert cached(hub) == []


@pytest.mark.parametrize(("name", "cause"), [(None, "404"), ("resemblyzer", "No matching")])
def test_a_failed_download_names_the_remedy(name, cause):
    with pytest.raises(ModelError, match=rf"{cause}.*get \w+\.pt from .* as --voice-model"):
        load_speaker_embedder(name)


def test_a_file_or_its_folder_needs_no_download(hub):
    publish(hub, CONTENT)
    renamed = hub.parent / "voice.bin"
    renamed.write_bytes(CONTENT)

    assert fetch_weights(str(hub)) == ("campplus", hub / CAMPPLUS.file)
    assert fetch_weights(str(renamed)) == ("campplus", renamed)
    assert cached(hub) == []


@pytest.mark.parametrize(
    ("path", "cause"), [("nowhere", "does not exist"), (CAMPPLUS.file, "another model")]
)
def test_any_other_file_is_refused_unread(hub, path, cause):
    publish(hub, b"version https://git-lfs.github.com/spec/v1")

    with pytest.raises(ModelError, match=rf"{cause}.*VIBEASR_VOICE_MODEL"):
        load_speaker_embedder(str(hub / path))
