"""What importing the package costs, and its names."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


def run(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_whole_public_api_works_without_torch_or_transformers():
    run(
        """
import sys
sys.modules.update(torch=None, transformers=None, huggingface_hub=None)
import livekit_vibeasr as vibeasr
from livekit_vibeasr import *
from livekit.agents import Plugin

vibeasr.RoomListener(stt=vibeasr.STT())
assert "vibeasr" in [plugin.title for plugin in Plugin.registered_plugins]
"""
    )


def test_the_server_loads_no_livekit():
    run("import sys, livekit_vibeasr.server; assert 'livekit' not in sys.modules")


@pytest.mark.parametrize("chosen_ms", [None, "50"])
def test_livekits_loop_monitor_is_off_where_it_can_crash_unless_asked_for(monkeypatch, chosen_ms):
    monkeypatch.delenv("LIVEKIT_AGENTS_LOOP_BLOCK_WARN_MS", raising=False)
    if chosen_ms:
        monkeypatch.setenv("LIVEKIT_AGENTS_LOOP_BLOCK_WARN_MS", chosen_ms)
    is_off = sys.version_info < (3, 12) and not chosen_ms
    run(
        f"""
import livekit_vibeasr
from livekit.agents.telemetry.loop_monitor import LoopMonitorThresholds

assert (LoopMonitorThresholds.from_env() is None) == {is_off}
"""
    )


def test_no_two_classes_have_one_name():
    sources = (Path(__file__).parents[1] / "livekit_vibeasr").rglob("*.py")
    names = Counter(
        name for path in sources for name in re.findall(r"^class (\w+)", path.read_text(), re.M)
    )
    assert [name for name, count in names.items() if count > 1] == []
