import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def self_hosted(monkeypatch):
    """Keep the developer's own servers and keys out of every test."""
    for name in list(os.environ):
        if name.startswith("LIVEKIT_") or name in ("VIBEASR_URL", "VIBEASR_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def golden():
    return Path(__file__).parent / "golden"


@pytest.fixture(scope="session")
def data():
    """Recorded speech and real model files, which the repository does not hold."""
    if "VIBEASR_TEST_DATA" not in os.environ:
        pytest.skip("VIBEASR_TEST_DATA does not name a folder of speech and model references")
    return Path(os.environ["VIBEASR_TEST_DATA"])
