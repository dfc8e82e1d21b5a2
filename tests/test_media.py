import io
import os
import socket
import wave
from pathlib import Path

import av
import numpy as np
import pytest

from livekit_vibeasr.core.audio import to_pcm, to_samples, to_seconds, to_waveform
from livekit_vibeasr.media import AudioFileError, read_audio, read_speakers
from tests.support.files import damage, write_audio, write_tracks
from tests.support.tones import read, say, script

SPEECH = script(0.3, "good morning", 0.5, "thanks", 0.3)


def whole(source):
    return np.concatenate(list(read_audio(source)))


def words(source):
    return " ".join(word.text for word in read(to_waveform(whole(source))))


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.flac", "flac")])
def test_the_products_own_format_comes_through_exactly(tmp_path, name, codec):
    noise = np.random.default_rng(0).integers(-32768, 32768, 50_001, dtype=np.int16)
    path = write_audio(tmp_path / name, noise, codec)

    assert np.array_equal(whole(path), noise)
    assert np.array_equal(whole(io.BytesIO(path.read_bytes())), noise)


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout"),
    [
        ("a.wav", "pcm_u8", 8000, "mono"),
        ("a.wav", "pcm_mulaw", 8000, "stereo"),
        ("a.wav", "pcm_s24le", 96_000, "5.1"),
        ("a.wav", "pcm_s32le", 16_000, "mono"),
        ("a.wav", "pcm_f32le", 44_100, "stereo"),
        ("a.wav", "pcm_f64le", 48_000, "mono"),
        ("a.aiff", "pcm_s16be", 22_050, "mono"),
        ("a.mp3", "mp3", 44_100, "stereo"),
        ("a.m4a", "aac", 44_100, "stereo"),
        ("a.ogg", "libopus", 48_000, "mono"),
        ("a.webm", "libopus", 48_000, "stereo"),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, name, codec, rate, layout):
    path = write_audio(tmp_path / name, SPEECH, codec, rate, layout)

    pcm = whole(path)

    assert words(path) == "good morning thanks"
    assert to_seconds(len(pcm)) == pytest.approx(to_seconds(len(SPEECH)), abs=0.05)
    assert pcm.std() == pytest.approx(SPEECH.std(), rel=0.1)


def write_video(path, sound=None):
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=1, width=16, height=16)
        if sound:
            with av.open(str(sound)) as source:
                audio = container.add_stream_from_template(source.streams.audio[0])
                for packet in list(source.demux())[:-1]:
                    packet.stream = audio
                    container.mux(packet)
        container.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode()])
    return path


def test_a_video_gives_its_sound_or_says_it_has_none(tmp_path):
    sound = write_audio(tmp_path / "a.m4a", SPEECH, "aac")

    assert words(write_video(tmp_path / "talk.mp4", sound)) == "good morning thanks"
    with pytest.raises(AudioFileError, match="has no audio track"):
        read_audio(write_video(tmp_path / "mute.mp4"))


def test_silence_that_a_recorder_left_out_keeps_its_length(tmp_path):
    pcm = script("hello", 3.0, "bye")
    path = write_audio(tmp_path / "a.mkv", pcm, omit_zeros=True)

    assert path.stat().st_size < pcm.nbytes / 4
    assert np.array_equal(whole(path), pcm)


def test_joined_mp3s_may_differ_in_rate(tmp_path):
    first = write_audio(tmp_path / "a.mp3", SPEECH, "mp3", 44_100, "stereo")
    second = write_audio(tmp_path / "b.mp3", script(0.3, "bye", 0.3), "mp3", 32_000)

    assert words(io.BytesIO(first.read_bytes() + second.read_bytes())) == "good morning thanks bye"


def test_tags_in_a_windows_encoding_do_no_harm(tmp_path):
    data = write_audio(tmp_path / "a.wav", SPEECH).read_bytes()
    assert b"Lavf" in data

    assert np.array_equal(whole(io.BytesIO(data.replace(b"Lavf", b"Jos\xe9"))), SPEECH)


@pytest.mark.parametrize("suffix", [".wav", ".mp3", ".flac", ".m4a", ".txt"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"", "is empty"), (b"Minutes of the meeting\n" * 99, "is not audio")],
    ids=["missing", "empty", "text"],
)
def test_a_bad_file_is_refused_at_once_in_one_line(tmp_path, suffix, content, cause):
    path = tmp_path / f"bad\nname{suffix}"
    if content is not None:
        path.write_bytes(content)

    with pytest.raises(AudioFileError, match=cause) as raised:
        read_audio(path)

    assert "name" + suffix in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_folder_and_a_bare_header_are_refused(tmp_path):
    with pytest.raises(AudioFileError, match="Is a directory"):
        read_audio(tmp_path)
    with pytest.raises(AudioFileError, match="no sound"):
        read_audio(write_audio(tmp_path / "a.wav", SPEECH[:0]))


def test_damage_further_on_is_an_error_with_its_time(tmp_path):
    path = write_audio(tmp_path / "a.flac", np.tile(SPEECH, 4), "flac")
    path.write_bytes(path.read_bytes()[:-5000])

    pieces = read_audio(path)

    with pytest.raises(AudioFileError, match=r"damaged after \d\.\d s"):
        list(pieces)


def test_a_file_that_stops_before_its_stated_end_is_an_error(tmp_path):
    data = write_audio(tmp_path / "a.webm", np.tile(SPEECH, 4), "libopus").read_bytes()

    with pytest.raises(AudioFileError, match="damaged after"):
        whole(io.BytesIO(data[: len(data) // 2]))


def test_every_microphone_of_an_array_is_heard(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((6, 2, 24_000, 0, "NONE", ""))
        file.writeframes(np.outer(SPEECH, np.arange(6) == 3).tobytes())

    assert words(tmp_path / "a.wav") == "good morning thanks"


def test_a_playlist_leads_to_no_other_file_or_host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "other.mp3", SPEECH, "mp3")
    with socket.create_server(("127.0.0.1", 0)) as host:
        host.setblocking(False)
        url = f"http://127.0.0.1:{host.getsockname()[1]}/other.mp3"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in [
            "ffconcat version 1.0\nfile other.mp3\n",
            *map(hls.format, ["other.mp3", url]),
        ]:
            Path("list.m3u8").write_text(text)
            for source in [Path("list.m3u8"), io.BytesIO(text.encode())]:
                with pytest.raises(AudioFileError, match="is not audio"):
                    read_audio(source)
        with pytest.raises(BlockingIOError):
            host.accept()


def test_a_path_is_never_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "a.wav", SPEECH)
    Path("a.wav").rename("concat:10.30 call.wav")

    assert np.array_equal(whole(Path("concat:10.30 call.wav")), SPEECH)


ANA = script(0.3, "good morning", 2.0, "thanks bye", 0.5)
BEN = script(1.2, "hello there yes", 1.0)
SILENT = np.zeros_like(ANA)
HISS = np.random.default_rng(0).normal(0, 30, (2, len(ANA))).astype(np.int16)


def text_of(audio):
    return " ".join(word.text for word in read(to_waveform(np.concatenate(list(audio)))))


def speakers(path, **options):
    return list(map(text_of, read_speakers(path, **options)))


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.wav", "pcm_mulaw", 8000), ("a.mp3", "mp3", 44_100), ("a.ogg", "libopus", 48_000)],
)
def test_a_call_has_a_speaker_on_each_channel(tmp_path, name, codec, rate):
    ben = np.pad(BEN, (0, len(ANA) - len(BEN)))
    channels = [ANA + ben // 40 + HISS[0], ben // 4 + ANA // 40 + HISS[1]]
    path = write_tracks(tmp_path / name, [channels], codec, rate)

    assert speakers(path) == ["good morning thanks bye", "hello there yes"]
    assert speakers(io.BytesIO(path.read_bytes())) == speakers(path)
    assert speakers(path, split=False) == ["good morning hello there yes thanks bye"]


@pytest.mark.parametrize(
    "channels",
    [
        [ANA, ANA],
        [ANA, -ANA],
        [SILENT, ANA],
        [ANA, HISS[0]],
        [ANA // 10, ANA],
        [ANA, np.roll(ANA, 12)],
        [ANA, ANA * np.where(np.arange(len(ANA)) < len(ANA) // 2, 1, -1).astype(np.int16)],
    ],
    ids=["dual mono", "opposite", "dead", "hiss", "unequal", "spaced", "turns opposite"],
)
def test_ordinary_stereo_is_one_speaker_at_full_level(tmp_path, channels):
    path = write_tracks(tmp_path / "a.wav", [channels])

    assert speakers(path) == ["good morning thanks bye"]
    assert whole(path).std() == pytest.approx(ANA.std(), rel=0.3)
    assert len(read_speakers(path, split=True)) == 2


def test_two_people_either_side_of_a_stereo_pair_are_on_one_microphone(tmp_path):
    ben = np.pad(BEN, (0, len(ANA) - len(BEN)))
    channels = [ANA + np.roll(ben, 9) // 2 + HISS[0], ben + np.roll(ANA, 9) // 2 + HISS[1]]

    assert speakers(write_tracks(tmp_path / "a.wav", [channels])) == [
        "good morning hello there yes thanks bye"
    ]


def test_music_with_an_instrument_on_each_side_is_one_speaker(tmp_path):
    time_s = np.arange(to_samples(4)) / 24_000
    bass = 0.1 * np.sin(2 * np.pi * 110 * time_s)
    left = bass + 0.2 * np.sin(2 * np.pi * 440 * time_s) * (time_s % 1 < 0.5)
    right = bass + 0.2 * np.sin(2 * np.pi * 660 * time_s) * (time_s % 1 > 0.5)

    assert (
        len(read_speakers(write_tracks(tmp_path / "a.wav", [[*map(to_pcm, (left, right))]]))) == 1
    )


@pytest.mark.parametrize(
    ("tracks", "heard"),
    [
        ([[ANA], [script(0.4, "one two three")]], ["good morning thanks bye", "one two three"]),
        ([[SILENT, SILENT], [BEN]], ["hello there yes"]),
        ([[ANA, ANA], [np.roll(ANA, 1024)]], ["good morning thanks bye"]),
        ([[ANA, BEN], [say("no")]], ["good morning thanks bye", "hello there yes", "no"]),
        ([[SILENT], [SILENT]], [""]),
    ],
    ids=["overlapping", "first silent", "a late copy", "a call and another", "all silent"],
)
@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_every_track_is_heard_once(tmp_path, name, tracks, heard):
    assert speakers(write_tracks(tmp_path / name, tracks, "aac")) == heard


def test_a_pipe_is_read_once_with_its_channels_mixed(tmp_path):
    data = write_tracks(tmp_path / "a.flac", [[say("yes"), -say("yes")]], "flac").read_bytes()
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)

    with open(reading, "rb") as pipe:
        assert speakers(pipe) == ["yes"]


def test_a_file_of_a_few_samples_is_one_speaker(tmp_path):
    assert speakers(write_tracks(tmp_path / "a.wav", [[say("yes")[:99], say("no")[:99]]])) == [""]


@pytest.mark.parametrize(
    ("name", "codec", "drift_s"),
    [
        ("a.m4a", "aac", 0.05),
        ("a.flac", "flac", 0.05),
        ("a.ogg", "libopus", 0.05),
        ("a.webm", "libopus", 0.05),
        ("a.mp3", "mp3", 0.3),
    ],
)
def test_damage_costs_a_reported_stretch_and_the_rest_keeps_its_time(
    tmp_path, name, codec, drift_s
):
    pcm = script(0.3, "hello", 1.0, "one two " * 4, 4.0, "thanks bye", 0.3)
    path = damage(write_audio(tmp_path / name, pcm, codec, 48_000), at_s=1.9)

    [audio] = read_speakers(path, start_s=10.0)
    first, *_, last = read(to_waveform(np.concatenate(list(audio))))

    [(start_s, end_s)] = audio.damage
    assert 11.0 < start_s < 12.3 and start_s < end_s < 16
    assert (first.text, last.text) == ("hello", "bye")
    assert to_seconds(last.end) == pytest.approx(10 + to_seconds(len(pcm)) - 0.3, abs=drift_s)


def test_a_tag_after_a_flac_or_a_sparse_recording_is_no_damage(tmp_path):
    flac = write_audio(tmp_path / "a.flac", SPEECH, "flac")
    sparse = write_audio(tmp_path / "a.webm", ANA, "libopus", omit_zeros=True)

    assert words(io.BytesIO(flac.read_bytes() + b"TAG" + bytes(125))) == "good morning thanks"
    assert words(sparse).endswith("bye")
