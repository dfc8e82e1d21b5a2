"""A transcriber's events as LiveKit's, in the order that an `AgentSession` needs them.

A session takes the first final after a flush for the whole answer, and in its VAD modes it
replies to any final without waiting for the next. So finals are held back while a later flush is
unanswered, and then go out together. With live audio they are also held while the speaker has
gone on after a flush, and one speaker's become one, since a turn can end between any two events.
After a live final that sounds unfinished, the end of speech is held, so that the turn can go on.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence

from livekit.agents import NOT_GIVEN, LanguageCode, stt, utils
from livekit.agents.types import TimedString

from ..client.events import Event, Flushed, Revision, SpeechEnded, SpeechStarted, Usage
from ..core.transcript import Utterance, mean_confidence

_Type = stt.SpeechEventType
MAX_HELD_S = 30.0
ONLY_SPEAKER = "S0"


def check_speaker_format(speaker_format: str) -> None:
    try:
        if "\0" in speaker_format.format(speaker="", text="\0"):
            return
    except (AttributeError, LookupError, ValueError):
        pass
    raise ValueError('speaker_format takes {text} and {speaker}, as in "{speaker}: {text}"')


def speech_data(
    utterances: Sequence[Utterance],
    language: str | None,
    speaker_format: str | None,
    offset_s: float,
) -> stt.SpeechData:
    """Several people's utterances go under the one who said most."""
    data = stt.SpeechData(LanguageCode(language or ""), "")
    if utterances:
        template = speaker_format or "{text}"
        data.text = " ".join(
            template.format(speaker=speaker, text=" ".join(utterance.text for utterance in run))
            for speaker, run in itertools.groupby(utterances, key=_id)
        )
        data.speaker_id = _id(max(utterances, key=lambda utterance: len(utterance.text)))
        data.start_time = offset_s + utterances[0].start_s
        data.end_time = offset_s + utterances[-1].end_s
        words = [word for utterance in utterances for word in utterance.words]
        data.confidence = mean_confidence(words) or 0.0
        data.words = [
            TimedString(
                word.text,
                offset_s + word.start_s,
                offset_s + word.end_s,
                NOT_GIVEN if word.confidence is None else word.confidence,
            )
            for word in words
        ] or None
    return data


def _id(utterance: Utterance) -> str:
    return utterance.speaker.name or ONLY_SPEAKER


class SpeechEvents:
    """Holds finals back until a session can take them safely. `live` is false for a file."""

    def __init__(
        self,
        emit: Callable[[stt.SpeechEvent], None],
        describe: Callable[[Sequence[Utterance]], stt.SpeechData],
        wall_time: Callable[[float], float],
    ) -> None:
        self._unanswered_flushes = 0
        self.live = True
        self._emit = emit
        self._describe = describe
        self._wall_time = wall_time
        self._request_id = utils.shortuuid("vibeasr_")
        self._held: list[Utterance] = []
        self._finals_owed = 0
        self._just_finalised = False
        self._speaking = False
        self._ended_at: float | None = None
        self._shown = False
        self._hold: asyncio.TimerHandle | None = None

    def expect_flush(self) -> None:
        self._cancel_hold()
        self._unanswered_flushes += 1

    def handle(self, event: Event) -> None:
        just_finalised, self._just_finalised = self._just_finalised, False
        match event:
            case SpeechStarted(at_s):
                self._ended_at = None
                if not self._speaking:
                    self._speaking = True
                    self._send(_Type.START_OF_SPEECH, speech_start_time=self._wall_time(at_s))
            case Revision("final", utterances):
                self._held += utterances
                if utterances:
                    self._begin_hold(utterances[-1].hold_s)
                held_s = self._held[-1].end_s - self._held[0].start_s if self._held else 0
                if not self._unanswered_flushes or held_s >= MAX_HELD_S:
                    self._just_finalised = self._release()
            case Revision(kind, utterances):
                shown = [*self._held, *utterances]
                self._shown = bool(shown)
                stands = kind == "preflight"
                self._send(
                    _Type.PREFLIGHT_TRANSCRIPT if stands else _Type.INTERIM_TRANSCRIPT, shown
                )
            case Flushed(resumed):
                self._unanswered_flushes = max(0, self._unanswered_flushes - 1)
                self._finals_owed += not just_finalised
                if not self._unanswered_flushes and not (resumed and self.live):
                    self._release()
            case SpeechEnded(at_s):
                self._ended_at = at_s
                if not self._unanswered_flushes:
                    self._release()
            case Usage(duration_s):
                usage = stt.RecognitionUsage(duration_s)
                self._emit(stt.SpeechEvent(_Type.RECOGNITION_USAGE, self._request_id, [], usage))

    def close(self) -> None:
        self._cancel_hold()
        self._release()

    def _begin_hold(self, hold_s: float) -> None:
        self._cancel_hold()
        if hold_s and self.live and not self._unanswered_flushes:
            self._hold = asyncio.get_running_loop().call_later(hold_s, self._end_hold)

    def _cancel_hold(self) -> None:
        if self._hold:
            self._hold.cancel()
        self._hold = None

    def _end_hold(self) -> None:
        self._hold = None
        if self._ended_at is not None:
            self._release()

    def _release(self) -> bool:
        """Send what is held, and return whether that included a final with words."""
        held, self._held = self._held, []
        if self._shown and not held:
            # An empty final would leave the interim standing, and a close would keep it.
            self._send(_Type.INTERIM_TRANSCRIPT, [])
        self._shown = False
        finals = [[utterance] for utterance in held]
        if self.live:
            finals = [list(run) for _, run in itertools.groupby(held, key=_id)]
        for final in finals:
            self._send(_Type.FINAL_TRANSCRIPT, final)
        for _ in range(self._finals_owed - len(finals)):
            self._send(_Type.FINAL_TRANSCRIPT, [])
        self._finals_owed = 0
        if self._ended_at is not None and not self._hold:
            self._send(_Type.END_OF_SPEECH, speech_end_time=self._wall_time(self._ended_at))
            self._speaking, self._ended_at = False, None
        return bool(held)

    def _send(
        self,
        kind: stt.SpeechEventType,
        utterances: Sequence[Utterance] | None = None,
        *,
        speech_start_time: float | None = None,
        speech_end_time: float | None = None,
    ) -> None:
        self._emit(
            stt.SpeechEvent(
                kind,
                self._request_id,
                [] if utterances is None else [self._describe(utterances)],
                speech_start_time=speech_start_time,
                speech_end_time=speech_end_time,
            )
        )
