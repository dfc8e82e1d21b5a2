"""Runs the pass: scans the tracks, and has the best model that is served hear their speech."""

import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Generator, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from livekit.agents import APIStatusError

from ...client.offline import list_models, transcribe_file
from ...client.options import Options, tidy_keyterms
from ...client.retry import FINAL_PASS
from ...client.servers import Endpoint
from ...client.transcriber import RecordingResult, transcribe
from ...client.vad import DefaultVAD
from ...core.audio import Pcm, to_samples
from ...core.offline import MAX_DURATION_S, MAX_PROMPT_CHARS, UNKNOWN_SPEAKER, Transcription
from ...core.protocol import Segment
from ...core.rewrite import tidy_replacements
from ...core.transcript import NO_WORDS, Span, Spans, Speaker, TrackKey, Utterance
from ...files import open_private
from ...stt.plugin import STT
from ..store.audio import AudioReader, RecordedAudio
from ..store.flac import FlacEncoder
from ..store.folder import MeetingFolder
from ..store.journal import Journal
from ..store.threads import in_steps, in_thread
from . import plan
from .align import AlignedUtterance, distribute, split_finals
from .checkpoints import Checkpoints
from .plan import Part, Piece
from .transcript import WorkingTranscript, join_sentences
from .vad_scan import scan_track, vad_settings
from .voices import SegmentCollector, VoicedSegment, find_people

logger = logging.getLogger(__name__)

PART_S = MAX_DURATION_S - 1.0
LIVE_STEP_S = 120.0

_LEAD_IN_S = 0.7
_LONG_ENDPOINT_S = 10.0
_ROUNDING_SAMPLES = 240
_UNRECORDED_S = 0.05
"""A live line stays if more of its audio is missing, since the pass could then drop a word."""
_SHORTEST_S = 0.15


class PassFailed(Exception):
    """Some of the meeting is still to be done. The message has the cause."""


class FinalPass:
    """One meeting's pass. However `run` ends, `transcript` holds the best text so far.

    Args:
        stt: The live model's server, and the VAD.
        offline: Another server, which must have an offline model.
    """

    def __init__(
        self,
        meeting: MeetingFolder,
        journal: Journal,
        recording: RecordedAudio,
        stt: STT,
        offline: Endpoint | None,
    ) -> None:
        self.transcript = WorkingTranscript(journal)
        self._recording = recording
        self._reader = AudioReader(recording)
        self._checkpoints = Checkpoints(meeting.progress_path)
        self._stt = stt
        self._offline = offline
        self._vad = stt.options.vad or DefaultVAD()
        self._failures: list[str] = []
        header = meeting.header
        # Generated names such as `user_8f3a` and `Caller 2` are never spoken, so they are no hint.
        names = tidy_keyterms(n for n in journal.names.values() if not set(n) & set("_0123456789"))
        self._options = replace(
            stt.options,
            vad=self._vad,
            language=header.language,
            language_given=True,
            keyterms=header.keyterms,
            replacements=tidy_replacements(header.replace),
            numerals=header.numerals,
            hints=names,
            recorded=True,
        )
        context = [", ".join(tidy_keyterms([*names, *header.keyterms])), header.agenda]
        self._prompt = "\n".join(filter(None, context))[:MAX_PROMPT_CHARS]

    async def run(self) -> None:
        """Raises `APIError` or `PassFailed` if another run could do more."""
        if missing := self._recording.missing:
            self._failures.append(
                f"audio/{missing[0].name} is missing: restore it, or leave an empty file there"
            )
        if self._recording.tracks:
            await self._hear_tracks()
        if self._failures:
            raise PassFailed(self._failures[0])

    async def _hear_tracks(self) -> None:
        endpoint = self._offline or self._options.endpoint
        model = (await list_models(endpoint)).offline
        if self._offline and not model:
            raise PassFailed(f"{endpoint} serves no offline model: give it --offline-model")
        personal, shared = await self._find_pieces(whole=model is not None)
        if model:
            await self._offline_personal(endpoint, model, personal)
            await self._offline_shared(endpoint, model, shared)
            personal, shared = self._leftovers(), {}
        for track, pieces in _by_track(personal).items():
            await self._live_personal(track, pieces)
        for identity, pieces in _by_identity(shared).items():
            await self._live_shared(identity, pieces)

    async def _find_pieces(self, *, whole: bool) -> tuple[list[Piece], dict[TrackKey, list[Piece]]]:
        personal, shared = [], {}
        for track in self._recording.tracks:
            found = await scan_track(self._recording, track, self._vad, self._checkpoints)
            self.transcript.scans[track] = found
            recorded = self._recording.spans(track)
            live = [
                e
                for e in self.transcript.live[track]
                if _is_replaceable(e, recorded, found.damaged)
            ]
            self.transcript.protected[track] = Spans(
                (line.start_s - plan.MARGIN_S, line.end_s + plan.MARGIN_S)
                for line in self.transcript.live[track]
                if not _is_replaceable(line, recorded, found.damaged)
            )
            speech = self._unprotected(track, list(found.speech))
            if not self._recording.is_shared(track):
                personal += plan.speech_pieces(track, speech, live)
            elif whole:
                shared[track] = plan.whole_pieces(track, recorded, speech, live)
            else:
                shared[track] = plan.speech_pieces(track, speech, live)
        return personal, shared

    def _unprotected(self, track: TrackKey, speech: list[Span]) -> list[Span]:
        """Leave out the speech whose live text must be kept."""
        spans = (
            span for each in speech for span in self.transcript.protected[track].outside(*each)
        )
        return [span for span in spans if span.duration_s >= _SHORTEST_S]

    def _leftovers(self) -> list[Piece]:
        """Return the speech with no live text that the offline model failed on or skipped."""
        pieces = []
        for track in self._recording.tracks:
            self.transcript.reopen_skipped(track)
            recorded = self._recording.spans(track)
            speech = [span for e in self.transcript.unheard(track) for span in recorded.within(*e)]
            pieces += plan.speech_pieces(track, self._unprotected(track, speech), [])
        return pieces

    async def _ask_offline(
        self, endpoint: Endpoint, model: str, part: Part
    ) -> tuple[list[AlignedUtterance], Spans, Transcription | None]:
        """Return a part's words, the times in the part at which the model failed, and its reply."""

        async def ask() -> Transcription:
            logger.info("%s is reading %.0f s of audio", model, part.length_s)
            file = self._checkpoints.path / "part.flac"  # An hour would double the bot's memory.
            try:
                await in_steps(_write_flac(self._reader, part, file))
                return await transcribe_file(endpoint, file, self._prompt, part.shared_mic)
            finally:
                await in_thread(file.unlink, missing_ok=True)

        try:
            reply = await self._checkpoints.step(
                (model, self._prompt, part.key), Transcription, ask, lambda new: new.model == model
            )
        except APIStatusError as error:
            if error.status_code not in (400, 413, 500):
                raise
            self._failures.append(error.message)  # The other parts may fare better.
            return [], Spans([(0.0, math.inf)]), None
        unfinished = Spans((each.start, each.end) for each in reply.unfinished)
        return await in_thread(distribute, part, reply.segments), unfinished, reply

    async def _offline_personal(self, endpoint: Endpoint, model: str, pieces: list[Piece]) -> None:
        """Speech with no live text goes a track at a time, since nothing else shows whose it is."""
        groups = [[piece for piece in pieces if piece.live]]
        groups += _by_track([piece for piece in pieces if not piece.live]).values()
        for part in (part for group in groups for part in plan.pack(group, PART_S)):
            aligned, unfinished, _ = await self._ask_offline(endpoint, model, part)
            lines: dict[int, list[Utterance]] = defaultdict(list)
            for each in aligned:
                lines[each.piece].append(self.transcript.attribute(each.utterance))
            for index, (piece, at_s) in enumerate(zip(part.pieces, part.starts_s, strict=True)):
                if unfinished.covered_s(at_s, at_s + piece.length_s) <= plan.MARGIN_S:
                    self.transcript.replace_piece(piece, self._as_lines(lines[index]), model)

    async def _offline_shared(
        self, endpoint: Endpoint, model: str, shared: dict[TrackKey, list[Piece]]
    ) -> None:
        for identity, pieces in _by_identity(shared).items():
            said: list[Utterance] = []
            voiced: list[VoicedSegment] = []
            done: dict[TrackKey, list[Span]] = defaultdict(list)
            for number, part in enumerate(plan.pack(pieces, PART_S, shared_mic=True)):
                aligned, unfinished, reply = await self._ask_offline(endpoint, model, part)
                said += [each.utterance for each in aligned]
                voiced += _voiced(number, aligned, reply) if reply else ()
                for index, (piece, at_s) in enumerate(zip(part.pieces, part.starts_s, strict=True)):
                    for span in unfinished.outside(at_s, at_s + piece.length_s):
                        start_s, end_s = (part.to_meeting(index, edge_s) for edge_s in span)
                        done[piece.track].append(Span(start_s, end_s))
            await self._take_shared(identity, said, voiced, done, model)

    async def _take_shared(
        self,
        identity: str,
        said: list[Utterance],
        voiced: list[VoicedSegment],
        done: dict[TrackKey, list[Span]],
        model: str,
    ) -> None:
        """Give each line of `said`, which has its segment in `voiced`, to a person."""
        live = [line for track in done for line in self.transcript.live[track]]
        known = self._stt.new_voice_tracker().voiceprints, self._recording.num_speakers(identity)
        people, names = await in_thread(find_people, voiced, live, *known)
        said = self.transcript.attribute_voices(identity, said, people, names)
        for track, spans in done.items():
            lines = self._as_lines(line for line in said if line.track == track)
            self.transcript.replace_shared(track, Spans(spans), lines, model)

    def _as_lines(self, parts: Iterable[Utterance]) -> list[Utterance]:
        """Join parts into sentences, and rewrite those as the client does a final."""
        return list(map(self._options.rewriter.apply, join_sentences(parts)))

    async def _ask_live(
        self, part: Part, starts_s: Sequence[float], options: Options
    ) -> tuple[RecordingResult, str, list[VoicedSegment]]:
        """Play the pieces of one track at some times, and return the answer and its model.

        On a shared microphone, the last value has each final's segment.
        """
        model = (await list_models(options.endpoint)).live or ""
        track = part.pieces[0].track
        live = Spans(
            (line.start_s - piece.start_s + at_s, line.end_s - piece.start_s + at_s)
            for piece, at_s in zip(part.pieces, starts_s, strict=True)
            for line in piece.live
        )

        def is_complete(result: RecordingResult) -> bool:
            return all(live.within(*span) for span in _failed(result))

        def answered_by(result: RecordingResult) -> str:
            return result.model.name if result.model else model

        async def ask() -> tuple[RecordingResult, list[VoicedSegment]]:
            audio, speaker = (
                _stream(self._reader, part.pieces, starts_s),
                Speaker(track.identity, ""),
            )
            collector = SegmentCollector()
            result = await transcribe(
                audio, options, collector, speaker=speaker, track_id=track.id, retry=FINAL_PASS
            )
            return result, collector.segments_of(result.finals)

        settings = options.opening, options.endpoint_s, vad_settings(self._vad)
        result, voiced = await self._checkpoints.step(
            (model, settings, part.key),
            tuple[RecordingResult, list[VoicedSegment]],
            ask,
            lambda new: is_complete(new[0]) and answered_by(new[0]) == model,
        )
        if not is_complete(result):
            self._failures.append(f"{model} failed on some speech: see its server's log")
        return result, answered_by(result), voiced

    async def _live_personal(self, track: TrackKey, pieces: list[Piece]) -> None:
        """Join a person's speech, so that the model hears each word among many of their others."""
        options = replace(
            self._options, shared_mic=False, whole_utterances=True, endpoint_s=_LONG_ENDPOINT_S
        )
        for packed in plan.pack(pieces, LIVE_STEP_S):
            part = replace(packed, space_s=0.0)
            result, model, _ = await self._ask_live(part, part.starts_s, options)
            failed, wordless = _failed(result), _wordless(result)
            for index, lines in enumerate(split_finals(part, result.finals)):
                piece, at_s = part.pieces[index], part.starts_s[index]
                if not failed.within(at_s, at_s + piece.length_s):
                    lines = list(map(self.transcript.attribute, lines))
                    self.transcript.replace_piece(piece, lines, model)
                self.transcript.wordless[track] += (
                    Span(*(part.to_meeting(index, edge_s) for edge_s in span))
                    for span in wordless.within(at_s, at_s + piece.length_s)
                )

    async def _live_shared(self, identity: str, pieces: list[Piece]) -> None:
        """Each track is one step, so that the model's context and labels last through it."""
        said, voiced, done, model = list[Utterance](), list[VoicedSegment](), {}, ""
        # The finals are mere pieces, which are rewritten once they are joined.
        options = replace(self._options, shared_mic=True, replacements=(), numerals=False)
        for track, own in _by_track(pieces).items():
            if own := self._with_lead_in(track, own):
                starts_s = [piece.start_s for piece in own]
                result, model, segments = await self._ask_live(Part(tuple(own)), starts_s, options)
                lost = _failed(result)
                self.transcript.wordless[track] += _wordless(result)
                said += result.finals
                voiced += segments
                done[track] = [span for p in own for span in lost.outside(p.start_s, p.end_s)]
        await self._take_shared(identity, said, voiced, done, model)

    def _with_lead_in(self, track: TrackKey, pieces: list[Piece]) -> list[Piece]:
        """Add silence, so that the VAD cuts as it did live, but no audio that already has text."""
        redone = {line.id for piece in pieces for line in piece.live}
        taken = [line.span for line in self.transcript.live[track] if line.id not in redone]
        return plan.widen(pieces, _LEAD_IN_S, Spans([*taken, *self.transcript.heard[track]]))


def _is_replaceable(line: Utterance, recorded: Spans, damaged: Spans) -> bool:
    if line.exact or damaged.within(*line.span):
        return False
    missing_s = sum(span.duration_s for span in recorded.outside(*line.span))
    return missing_s <= min(_UNRECORDED_S, line.span.duration_s / 2)


def _failed(result: RecordingResult) -> Spans:
    return Spans(gap.span for gap in result.gaps if gap.reason != NO_WORDS)


def _wordless(result: RecordingResult) -> Spans:
    return Spans(gap.span for gap in result.gaps if gap.reason == NO_WORDS)


def _by_track(pieces: list[Piece]) -> dict[TrackKey, list[Piece]]:
    tracks = defaultdict(list)
    for piece in pieces:
        tracks[piece.track].append(piece)
    return tracks


def _by_identity(shared: dict[TrackKey, list[Piece]]) -> dict[str, list[Piece]]:
    """One participant's tracks go together, since a republished one has the same people."""
    identities = defaultdict[str, list[Piece]](list)
    for track, pieces in shared.items():
        identities[track.identity] += pieces
    return identities


def _voiced(
    part: int, aligned: list[AlignedUtterance], reply: Transcription
) -> list[VoicedSegment]:
    """Each part is a context of its own, in which the model's speakers are labels."""
    speakers = dict.fromkeys(e.speaker for e in reply.segments if e.speaker != UNKNOWN_SPEAKER)
    labels = {speaker: label for label, speaker in enumerate(speakers)}
    segments = (
        Segment(
            text=line.text,
            start=to_samples(line.start_s),
            end=to_samples(line.end_s),
            label=labels.get(segment.speaker),
            context=part,
            embedding=segment.embedding,
        )
        for _, segment, line in aligned
    )
    return [VoicedSegment(each, reply.voice_encoder, reply.voice_calibration) for each in segments]


def _write_flac(reader: AudioReader, part: Part, path: Path) -> Generator[None, None, None]:
    encoder = FlacEncoder()
    with open(path, "wb", opener=open_private) as file:
        file.write(encoder.header)
        for index, piece in enumerate(part.pieces):
            file.write(encoder.encode(np.zeros(to_samples(part.space_s) if index else 0, np.int16)))
            for pcm in reader.pieces(piece.track, piece.start_s, piece.end_s):
                file.write(encoder.encode(pcm))
                yield
        encoder.finish(file)


async def _stream(
    reader: AudioReader, pieces: Sequence[Piece], starts_s: Sequence[float]
) -> AsyncIterator[tuple[int, Pcm]]:
    offset = 0
    for piece, at_s in zip(pieces, starts_s, strict=True):
        # Rounding must not leave a hole between joined pieces, since a hole ends the utterance.
        offset = to_samples(at_s) if to_samples(at_s) - offset > _ROUNDING_SAMPLES else offset
        audio = reader.pieces(piece.track, piece.start_s, piece.end_s)
        while (pcm := await in_thread(next, audio, None)) is not None:
            yield offset, pcm
            offset += len(pcm)
