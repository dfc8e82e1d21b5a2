"""What importing the package costs."""

import subprocess
import sys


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
