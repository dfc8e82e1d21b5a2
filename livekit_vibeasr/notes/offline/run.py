"""Runs the pass: surveys the tracks, and has the best model that is served hear their speech."""

import logging
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from livekit.agents import APIStatusError

from ...client.offline import list_models, transcribe_file
from ...client.options import tidy_keyterms
from ...client.servers import Endpoint
from ...client.vad import DefaultVAD
from ...core.offline import MAX_DURATION_S, MAX_PROMPT_CHARS, UNKNOWN_SPEAKER, Transcription
from ...core.transcript import Span, Spans
from ...core.voices.embeddings import EmbeddingStats
from ...stt.plugin import STT
from ..folder.audio import Reader, Recording
from ..folder.journal import Journal
from ..folder.meeting import Meeting
from ..folder.records import Said, Stored, Track
from ..threads import in_thread
from . import client, plan
from .align import Fragment, distribute
from .draft import Draft, join_sentences
from .plan import Part, Piece
from .progress import Progress
from .redo import Redone, redo
from .survey import survey
from .voices import Heard, find_people

logger = logging.getLogger(__name__)

PART_S = MAX_DURATION_S - 1.0
REDO_STEP_S = 120.0

_REDO_MARGIN_S = 0.7
_UNRECORDED_S = 0.5
_SHORTEST_S = 0.15


class PassFailed(Exception):
    """Some of the meeting is still to be done. The message has the cause."""


class _Reply(Stored):
    reply: Transcription


class OfflinePass:
    """However `run` ends, `draft` holds the best transcript so far.

    Args:
        stt: The live model's server, and the VAD.
        offline: Another server, which must have an offline model.
    """

    def __init__(
        self,
        meeting: Meeting,
        journal: Journal,
        recording: Recording,
        stt: STT,
        offline: Endpoint | None,
    ) -> None:
        self.draft = Draft(journal)
        self._recording = recording
        self._reader = Reader(recording)
        self._progress = Progress(meeting.progress_path)
        self._stt = stt
        self._offline = offline
        self._vad = stt.options.vad or DefaultVAD()
        self._standing: dict[Track, Spans] = {}
        self._failures: list[str] = []
        header = meeting.header
        # Neither `user_8f3a` nor `Caller 2` is a name that anyone says.
        names = tidy_keyterms(n for n in journal.names.values() if not set(n) & set("_0123456789"))
        self._options = replace(
            stt.options,
            vad=self._vad,
            language=header.language,
            keyterms=header.keyterms,
            hints=names,
            shared_mic=False,
        )
        context = [", ".join(tidy_keyterms([*names, *header.keyterms])), header.agenda]
        self._prompt = "\n".join(filter(None, context))[:MAX_PROMPT_CHARS]

    async def run(self) -> None:
        """Raises `APIError` or `PassFailed` if another run could do more."""
        if missing := self._recording.missing:
            raise PassFailed(
                f"audio/{missing[0].name} is missing: restore it, or leave an empty file there"
            )
        if not self._recording.tracks:
            return
        endpoint = self._offline or self._options.endpoint
        model = (await list_models(endpoint)).offline
        if self._offline and not model:
            raise PassFailed(f"{endpoint} serves no offline model: give it --offline-model")
        personal, shared = await self._find_pieces(whole=model is not None)
        if model:
            await self._hear_personal(endpoint, model, personal)
            await self._hear_shared(endpoint, model, shared)
            personal, shared = self._leftovers(), {}
        for track, pieces in _by_track(personal).items():
            await self._redo_personal(track, pieces)
        for track, pieces in shared.items():
            await self._redo_shared(track, pieces)
        if self._failures:
            raise PassFailed(self._failures[0])

    async def _find_pieces(self, *, whole: bool) -> tuple[list[Piece], dict[Track, list[Piece]]]:
        personal, shared = [], {}
        for track in self._recording.tracks:
            found = await survey(self._recording, track, self._vad, self._progress)
            self.draft.surveys[track] = found
            recorded = self._recording.spans(track)
            live = [e for e in self.draft.live[track] if _can_redo(e, recorded, found.damaged)]
            self._standing[track] = Spans(
                (line.start_s - plan.MARGIN_S, line.end_s + plan.MARGIN_S)
                for line in self.draft.live[track]
                if not _can_redo(line, recorded, found.damaged)
            )
            speech = self._open_speech(track, list(found.speech))
            if not self._recording.is_shared(track):
                personal += plan.speech_pieces(track, speech, live)
            elif whole:
                shared[track] = plan.whole_pieces(track, recorded, speech, live)
            else:
                shared[track] = plan.speech_pieces(track, speech, live)
        return personal, shared

    def _open_speech(self, track: Track, speech: list[Span]) -> list[Span]:
        """Leave out the speech whose live text stands."""
        spans = (span for each in speech for span in self._standing[track].outside(*each))
        return [Span(start_s, end_s) for start_s, end_s in spans if end_s - start_s >= _SHORTEST_S]

    def _leftovers(self) -> list[Piece]:
        """Return the speech with no live text that the offline model failed on or skipped."""
        pieces = []
        for track in self._recording.tracks:
            self.draft.reopen_skipped(track)
            recorded = self._recording.spans(track)
            speech = [span for e in self.draft.unheard(track) for span in recorded.within(*e)]
            pieces += plan.speech_pieces(track, self._open_speech(track, speech), [])
        return pieces

    async def _ask(
        self, endpoint: Endpoint, model: str, part: Part
    ) -> tuple[list[Fragment], Spans]:
        """Return a part's words, and the times in the part at which the model failed."""

        async def ask() -> _Reply:
            logger.info("%s is reading %.0f s of audio", model, part.length_s)
            async with client.encoded(self._reader, part, self._progress.path) as file:
                reply = await transcribe_file(endpoint, file, self._prompt, part.shared_mic)
            return _Reply(reply=reply)

        try:
            step = await self._progress.step((model, self._prompt, part.key), _Reply, ask)
        except APIStatusError as error:
            if error.status_code not in (400, 413, 500):
                raise
            self._failures.append(error.message)  # The other parts may fare better.
            return [], Spans([(0.0, math.inf)])
        unfinished = Spans((each.start, each.end) for each in step.reply.unfinished)
        return await in_thread(distribute, part, step.reply.segments), unfinished

    async def _hear_personal(self, endpoint: Endpoint, model: str, pieces: list[Piece]) -> None:
        """With no live text to align by, only a part of one track shows whose words are whose."""
        groups = [[piece for piece in pieces if piece.live]]
        groups += _by_track([piece for piece in pieces if not piece.live]).values()
        for part in (part for group in groups for part in plan.pack(group, PART_S)):
            fragments, unfinished = await self._ask(endpoint, model, part)
            lines: dict[int, list[Said]] = defaultdict(list)
            for each in fragments:
                track = part.pieces[each.piece].track
                lines[each.piece].append(self.draft.line(track, each.text, each.span))
            for index, (piece, at_s) in enumerate(zip(part.pieces, part.starts_s, strict=True)):
                if unfinished.covered_s(at_s, at_s + piece.length_s) <= plan.MARGIN_S:
                    self.draft.replace_piece(piece, join_sentences(lines[index]), model)

    async def _hear_shared(
        self, endpoint: Endpoint, model: str, shared: dict[Track, list[Piece]]
    ) -> None:
        """A microphone that was published again has several tracks, and the same people."""
        for identity in dict.fromkeys(track.identity for track in shared):
            pieces = [p for track in shared if track.identity == identity for p in shared[track]]
            said: list[tuple[Track, Fragment, Heard]] = []
            done: dict[Track, list[Span]] = defaultdict(list)
            for number, part in enumerate(plan.pack(pieces, PART_S, shared_mic=True)):
                fragments, unfinished = await self._ask(endpoint, model, part)
                said += [(part.pieces[e.piece].track, e, _heard(number, e)) for e in fragments]
                for index, (piece, at_s) in enumerate(zip(part.pieces, part.starts_s, strict=True)):
                    for span in unfinished.outside(at_s, at_s + piece.length_s):
                        start_s, end_s = (part.to_meeting(index, edge_s) for edge_s in span)
                        done[piece.track].append(Span(start_s, end_s))
            live = [line for track in done for line in self.draft.live[track]]
            people = await in_thread(find_people, [heard for *_, heard in said], live)
            voices = self.draft.name_people(identity, people, [e.span for _, e, _ in said], {})
            for track, spans in done.items():
                lines = join_sentences(
                    self.draft.line(track, each.text, each.span, voices[person])
                    for (its, each, _), person in zip(said, people, strict=True)
                    if its == track
                )
                self.draft.replace_shared(track, Spans(spans), lines, model, self._standing[track])

    async def _redo(self, pieces: Sequence[Piece], *, shared_mic: bool) -> Redone:
        options = replace(self._options, shared_mic=shared_mic)
        do = partial(redo, options, self._stt.new_voice_tracker(), self._reader, pieces)
        inputs = "redo", Part(tuple(pieces)).key
        redone = await self._progress.step(inputs, Redone, do)
        live = Spans(line.span for piece in pieces for line in piece.live)
        if any(not live.within(*span) for span in redone.lost):
            await self._progress.forget(inputs)
            self._failures.append(f"{redone.model} failed on some speech: see its server's log")
        return redone

    async def _redo_personal(self, track: Track, pieces: list[Piece]) -> None:
        for part in plan.pack(self._with_lead_in(track, pieces), REDO_STEP_S):
            redone = await self._redo(part.pieces, shared_mic=False)
            for piece in part.pieces:
                lines = [
                    self.draft.line(track, each.text, Span(each.start_s, each.end_s))
                    for each in redone.phrases
                    if piece.start_s <= (each.start_s + each.end_s) / 2 < piece.end_s
                ]
                if not Spans(redone.lost).within(piece.start_s, piece.end_s):
                    self.draft.replace_piece(piece, lines, redone.model or "")

    async def _redo_shared(self, track: Track, pieces: list[Piece]) -> None:
        """One step, since its voices are told apart only by all that came before."""
        if not (pieces := self._with_lead_in(track, pieces)):
            return
        redone = await self._redo(pieces, shared_mic=True)
        people: list[Hashable] = [each.voice for each in redone.phrases]
        spans = [Span(each.start_s, each.end_s) for each in redone.phrases]
        enrolled: dict[Hashable, str] = {e.voice: e.name for e in redone.phrases if e.name}
        voices = self.draft.name_people(track.identity, people, spans, enrolled)
        lines = [
            self.draft.line(track, each.text, span, voices[each.voice])
            for each, span in zip(redone.phrases, spans, strict=True)
        ]
        lost = Spans(redone.lost)
        heard = Spans(span for p in pieces for span in lost.outside(p.start_s, p.end_s))
        self.draft.replace_shared(track, heard, lines, redone.model or "", self._standing[track])

    def _with_lead_in(self, track: Track, pieces: list[Piece]) -> list[Piece]:
        """The VAD cuts as it did live if it hears some silence first, but no other text's audio."""
        redone = {id(line) for piece in pieces for line in piece.live}
        taken = [line.span for line in self.draft.live[track] if id(line) not in redone]
        return plan.widen(pieces, _REDO_MARGIN_S, Spans([*taken, *self.draft.heard[track]]))


def _can_redo(line: Said, recorded: Spans, damaged: Spans) -> bool:
    if line.exact or damaged.within(*line.span):
        return False
    missing_s = sum(end_s - start_s for start_s, end_s in recorded.outside(*line.span))
    return missing_s <= min(_UNRECORDED_S, (line.span[1] - line.span[0]) / 2)


def _by_track(pieces: list[Piece]) -> dict[Track, list[Piece]]:
    tracks = defaultdict(list)
    for piece in pieces:
        tracks[piece.track].append(piece)
    return tracks


def _heard(part: int, fragment: Fragment) -> Heard:
    segment = fragment.segment
    label = None if segment.speaker == UNKNOWN_SPEAKER else segment.speaker
    evidence = EmbeddingStats.of(segment.embedding, fragment.span[1] - fragment.span[0])
    return Heard(part, label, fragment.span, evidence)
