"""The speed benchmark has the real model's shapes, and runs."""

import json

from benchmarks import engine_speed, random_model
from livekit_vibeasr.engines.vibevoice import weights


def test_its_7b_takes_every_weight_of_the_real_one(data):
    folder = data / "reference" / "checkpoints" / "VibeVoice-ASR-Streaming-7B"
    shapes = json.loads((folder / "weight_shapes.derived.json").read_bytes())
    network = random_model.empty_network(*engine_speed.SHAPES["7b"])

    assert sorted(weights.match(network, shapes).values()) == sorted(network.state_dict())


def test_it_reports_the_plain_loop_and_each_number_of_streams(capsys):
    engine_speed.main(device="cpu", shapes="miniature", streams="1,2", windows=1, tokens=2)

    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[4:]]
    engine = "| Engine on transformers"
    assert rows == [["| Plain one-stream loop", "1"], [engine, "1"], [engine, "2"]]
