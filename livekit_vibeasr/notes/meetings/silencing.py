"""Takes one person's voice out of the takes that remain. Doing it twice changes nothing more."""

import itertools
from collections import defaultdict

import numpy as np

from ...core.audio import Pcm, to_samples, to_seconds
from ...core.transcript import Gap, Span, Spans, Utterance
from ...files import atomic_write
from ..store import flac
from ..store.audio import PIECE_S, AudioReader, RecordedAudio
from ..store.folder import MeetingFolder
from ..store.journal import Journal, encode
from ..store.mix import write_mix
from ..store.schema import AGENT_IDENTITY, MAX_MEETING_S, Stored, Take
from .person import ErasedPerson

_MARGIN_S = 0.3
"""A voice starts this much before the time of its first word, and ends this much after."""
_ECHO_S = 1.5


class Silencing(Stored):
    """What is to become of a meeting's audio.

    Attributes:
        takes: The ones that remain. Every other file in audio/ goes.
        echo: Where the ordinary takes get the sound of the cleaned ones, which has no echo.
        silent: Where each participant's takes become silence.
    """

    takes: tuple[Take, ...]
    echo: list[Span]
    silent: dict[str, list[Span]]


def may_hold_unknown_speech(person: ErasedPerson) -> bool:
    """Whether the takes may hold speech that no record knows of, which must not be silenced."""
    journal = person.found.journal
    return person.found.transcript is None and (journal.is_damaged or not journal.has_ended)


def plan_silencing(person: ErasedPerson) -> Silencing:
    """While they speak, another microphone is silent, unless its own speaker talks too."""
    journal, gaps = person.found.journal, person.transcript.gaps
    heard: list[Utterance | Gap] = [*journal.finals, *journal.gaps, *gaps]
    theirs = [span for spans in person.speech.values() for span in spans]
    theirs += (each.span for each in heard if each.speaker.identity in person.own)
    echo = Spans((start_s - _MARGIN_S, end_s + _ECHO_S) for start_s, end_s in theirs)
    said: list[Utterance | Gap] = [*person.others(person.spoken), *person.others_live, *gaps]
    talking = defaultdict(list)
    for each in said:
        talking[each.speaker.identity].append((each.start_s - _MARGIN_S, each.end_s + _MARGIN_S))
    takes = [take for take in journal.takes if take.identity not in person.own]
    is_unsure, silent = may_hold_unknown_speech(person), {}
    for identity in {take.identity for take in takes} - {AGENT_IDENTITY}:
        kept = Spans(talking[identity])
        silent[identity] = list(person.speech.get(identity, ()))
        if not is_unsure:
            silent[identity] += (span for each in echo for span in kept.outside(*each))
    return Silencing(
        takes=tuple(takes),
        echo=[Span(0, MAX_MEETING_S)] if is_unsure else list(echo),
        silent=silent,
    )


def silence(meeting: MeetingFolder, plan: Silencing, *, with_mix: bool) -> None:
    kept = {meeting.take_path(take) for take in plan.takes}
    for path in set(meeting.audio_path.glob("*")) - kept:
        path.unlink()
    recording = RecordedAudio(meeting, Journal(takes=list(plan.takes)))
    for file in itertools.chain.from_iterable(recording.files.values()):
        take, reader = file.take, AudioReader(recording)
        echo, silent = Spans(plan.echo), Spans(plan.silent.get(take.identity, ()))
        whole = to_seconds(take.offset), to_seconds(file.end)
        if not (echo.within(*whole) or silent.within(*whole)):
            continue
        encoder = flac.FlacEncoder(encode(take))
        with atomic_write(file.path) as draft:
            draft.write(encoder.header)
            for start in range(take.offset, file.end, to_samples(PIECE_S)):
                span = to_seconds(start), to_seconds(min(start + to_samples(PIECE_S), file.end))
                heard, cleaned = reader.read_both(take.track, *span)
                pcm = cleaned if take.cleaned else heard
                _overwrite(pcm, start, echo.within(*span), cleaned)
                _overwrite(pcm, start, silent.within(*span), np.zeros_like(pcm))
                draft.write(encoder.encode(pcm))
            encoder.finish(draft)
    if with_mix and recording.tracks:
        for _ in write_mix(meeting, recording):
            pass


def _overwrite(pcm: Pcm, start: int, spans: list[Span], source: Pcm) -> None:
    for start_s, end_s in spans:
        stretch = slice(to_samples(start_s) - start, to_samples(end_s) - start)
        pcm[stretch] = source[stretch]
