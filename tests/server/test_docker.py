"""What can be checked of the images without building them."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from livekit_vibeasr.cli import app
from livekit_vibeasr.engines.load import CPU_MODEL, GPU_MODEL

DOCKER = Path(__file__).parents[2] / "docker"
SECRETS = {"LIVEKIT_API_KEY": "a", "LIVEKIT_API_SECRET": "b", "VIBEASR_API_KEY": "c"}


@pytest.fixture(scope="module")
def compose():
    for command in (["docker", "compose"], ["docker-compose"]):
        version = [*command, "version"]
        if shutil.which(command[0]) and not subprocess.run(version, capture_output=True).returncode:
            break
    else:
        pytest.skip("Docker Compose is not installed")

    def config(variables, *files):
        options = [f"--file={DOCKER / name}" for name in ("compose.yaml", *files)]
        arguments = [*command, *options, f"--env-file={os.devnull}", "config", "--format=json"]
        return subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True)

    return config


@pytest.mark.parametrize(
    ("image", "model", "device"), [("gpu", GPU_MODEL, "cuda"), ("cpu", CPU_MODEL, "cpu")]
)
def test_a_server_image_names_its_model_and_device(image, model, device):
    (line,) = re.findall(r"^ENTRYPOINT (.*)", (DOCKER / f"{image}.Dockerfile").read_text(), re.M)
    _, name, *options = json.loads(line)
    given = typer.main.get_command(app).commands[name].make_context(name, options).params
    assert (given["model"], given["device"]) == (model, device)


@pytest.mark.parametrize("image", ["gpu", "cpu", "agent"])
def test_an_image_has_a_health_check_and_does_not_run_as_root(image):
    text = (DOCKER / f"{image}.Dockerfile").read_text()
    assert re.findall(r"^USER (.*)", text, re.M) == ["10001"]
    assert "\nHEALTHCHECK " in text


@pytest.mark.parametrize("files", [[], ["compose.gpu.yaml"]], ids=["cpu", "gpu"])
def test_compose_is_valid_and_publishes_on_loopback_alone(compose, files):
    services = json.loads(compose(SECRETS, *files).stdout)["services"]
    assert services.keys() == {"network", "livekit", "model", "notetaker"}
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", ())} == {"127.0.0.1"}
    assert ("gpu" in services["model"]["build"]["dockerfile"]) == bool(files)


def test_the_note_takers_network_outlasts_a_restart_of_livekit():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    assert services["notetaker"]["network_mode"] == services["livekit"].get("network_mode")


def test_compose_passes_on_the_bots_settings():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    page = (DOCKER.parent / "docs/note-taker.md").read_text()
    settings = set(re.findall(r"`((?:VIBEASR|NOTETAKER)_\w+)`", page))
    fixed_by_the_image = {"NOTETAKER_HEALTH_HOST", "NOTETAKER_HEALTH_PORT"}
    assert settings - services["notetaker"]["environment"].keys() == fixed_by_the_image


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_secret(compose, secret):
    result = compose(SECRETS | {secret: ""})
    assert result.returncode
    assert secret in result.stderr
