"""Plays sessions to a model server in each mode, through the same path as a room."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from livekit.agents import NOT_GIVEN, APIError

from ..client.options import Options
from ..client.servers import Endpoint
from ..client.transcriber import model_info
from ..client.vad import DefaultVAD
from ..core.protocol import ModelInfo
from ..core.transcript import NO_WORDS, Gap, Speaker, Utterance
from ..media import read_audio
from ..notes.minutes import Minutes
from ..notes.taker import NoteTaker
from ..room.listener import RoomListener
from ..stt import STT
from .modes import Mode
from .sessions import Layout, Session


@dataclass(frozen=True)
class Hypothesis:
    """One mode's transcript of one session.

    Attributes:
        failure: Why it is not whole, and so has no score.
        kept_live: How many of the offline pass's lines are the live transcript's.
    """

    lines: Sequence[Utterance] = ()
    failure: str | None = None
    model: str | None = None
    kept_live: int = 0


@dataclass(frozen=True)
class EvalRunner:
    """Has one model server transcribe labelled sessions."""

    url: str | None
    model: ModelInfo
    keyterms: Sequence[str]

    @classmethod
    async def of_server(cls, url: str | None, keyterms: Sequence[str]) -> Self:
        try:
            options = Options(Endpoint.resolve(url), DefaultVAD(), recorded=True)
            return cls(url, await model_info(options), keyterms)
        except APIError as error:
            raise OSError(error.message) from error

    def unknown_languages(self, session: Session) -> list[str]:
        return [each for each in session.languages if each not in self.model.languages]

    def why_kept_is_fresh(self, session: Session) -> str | None:
        if self.model.context_samples:
            return f"{self.model.name} always hears the speech before an utterance"
        if session.layout is Layout.SHARED:
            return "a shared microphone always keeps its context"
        return None

    async def hear(self, session: Session, modes: Sequence[Mode]) -> dict[Mode, Hypothesis]:
        """The offline pass works on a recording of the `fresh` run, as it does in a meeting."""
        if unknown := self.unknown_languages(session):
            failure = f"{self.model.name} does not know the language {', '.join(unknown)}"
            return dict.fromkeys(modes, Hypothesis(failure=failure))
        heard: dict[Mode, Hypothesis] = {}
        runs = {mode: mode for mode in modes}
        if Mode.KEPT in modes and self.why_kept_is_fresh(session):
            runs[Mode.KEPT] = Mode.FRESH
        if Mode.OFFLINE in modes:
            heard[Mode.FRESH], heard[Mode.OFFLINE] = await self._record(session)
        for mode in runs.values():
            if mode not in heard:
                heard[mode] = await _play(self._listener(session, mode), session)
        return {mode: heard[run] for mode, run in runs.items()}

    def _listener(self, session: Session, mode: Mode) -> RoomListener:
        stt = STT(
            url=self.url,
            language=session.languages[0] if len(session.languages) == 1 else None,
            keyterms=self.keyterms,
            shared_mic=session.layout is Layout.SHARED,
            keep_context=mode is Mode.KEPT,
            vad=None if mode is Mode.PAPER else NOT_GIVEN,
            interim_results=False,
        )
        return RoomListener(stt)

    async def _record(self, session: Session) -> tuple[Hypothesis, Hypothesis]:
        listener = self._listener(session, Mode.FRESH)
        with tempfile.TemporaryDirectory(prefix="vibeasr-eval-") as folder:
            async with contextlib.aclosing(NoteTaker(listener)) as taker:
                await taker.start(folder=Path(folder))
                live = await _play(listener, session)
                if live.failure:
                    return live, Hypothesis(failure=f"its live run failed: {live.failure}")
                minutes = await taker.write_minutes()
        assert minutes
        return live, _from_minutes(minutes)


async def _play(listener: RoomListener, session: Session) -> Hypothesis:
    utterances: list[Utterance] = []
    gaps: list[Gap] = []
    listener.on("utterance", utterances.append)
    listener.on("gap", gaps.append)
    recordings = {Speaker(name, name): read_audio(path) for name, path in session.files.items()}
    failure = None
    try:
        await listener.play(recordings)
    except APIError as error:
        failure = error.message
    finally:
        await listener.aclose()
    lines = [each for each in utterances if each.is_final]
    gaps = [gap for gap in gaps if gap.reason != NO_WORDS]  # These are scored, as missed words.
    if gaps and not failure:
        failure = _no_text(gaps[0].start_s, gaps[0].reason)
    return Hypothesis(lines, failure, listener.model)


def _from_minutes(minutes: Minutes) -> Hypothesis:
    failure = minutes.failure
    if not failure and (gaps := [gap for gap in minutes.gaps if gap.reason != NO_WORDS]):
        failure = _no_text(gaps[0].start_s, gaps[0].reason)
    lines = [line.utterance for line in minutes.lines]
    return Hypothesis(
        lines, failure, minutes.speech_model, sum(each.live for each in minutes.lines)
    )


def _no_text(start_s: float, reason: str) -> str:
    return f"the speech at {start_s:.1f} s has no text, as {reason}"
