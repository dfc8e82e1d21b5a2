import hashlib
import os
import zipfile

import pytest
from huggingface_hub import constants

from livekit_vibeasr.engines.base import ModelError
from livekit_vibeasr.engines.voices import fetch_weights, load_speaker_embedder, weights

CONTENT = b"not really weights"


@pytest.fixture
def index(monkeypatch, tmp_path):
    """An empty cache, and a folder that is pip's only source."""
    index = tmp_path / "index"
    index.mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(weights, "SHA256", hashlib.sha256(CONTENT).hexdigest())
    return index


def publish(index, content):
    with zipfile.ZipFile(index / "Resemblyzer-0.1.4-py3-none-any.whl", "w") as wheel:
        wheel.writestr(weights.MEMBER, content)
        wheel.writestr("Resemblyzer-0.1.4.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr(
            "Resemblyzer-0.1.4.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: Resemblyzer\nVersion: 0.1.4\nRequires-Dist: webrtcvad\n",
        )


def cached(index):
    return [path for path in (index.parent / "cache").rglob("*") if path.is_file()]


def test_weights_come_without_the_requirements_and_are_checked_at_each_use(index, monkeypatch):
    publish(index, CONTENT)

    path = fetch_weights()
    assert cached(index) == [path] and path.read_bytes() == CONTENT

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch_weights() == path
    with pytest.raises(ModelError, match="cannot load the voice encoder"):
        load_speaker_embedder()

    path.write_bytes(b"damaged")
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        fetch_weights()


def test_a_download_with_the_wrong_checksum_is_not_kept(index):
    publish(index, b"something else")

    with pytest.raises(ModelError, match="wrong checksum"):
        fetch_weights()
    assert cached(index) == []


def test_a_failed_download_says_where_to_put_the_file(index):
    with pytest.raises(ModelError, match=r"No matching distribution.*cache.*pretrained\.pt$"):
        load_speaker_embedder()
