"""Records the person whom an `AgentSession` hears. The words are the session's own transcript."""

from collections.abc import Callable
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession, UserInputTranscribedEvent, UserStateChangedEvent
from livekit.agents.voice import io

from ...client.frames import FrameInput
from ...core.audio import Pcm, to_samples
from ...core.transcript import Speaker, TrackKey, Utterance
from ...room import clock
from ...room.participants import Roster
from ...stt.plugin import STT
from .recorder import Recorder
from .takes import TrackBlock
from .tap import Tap

_TRACK_ID = "microphone"
_UNLINKED = Speaker("user", "User")


def stt_of(session: AgentSession[Any]) -> Any:
    """Return what transcribes for a session now. An agent can bring its own."""
    try:
        return session.current_agent.stt or session.stt
    except RuntimeError:  # It has not started.
        return session.stt


def user_of(session: AgentSession[Any]) -> str:
    """Return the identity of the one person whom a plain session talks with."""
    return (_linked_participant(session) or _UNLINKED).identity


def _linked_participant(session: AgentSession[Any]) -> rtc.RemoteParticipant | None:
    try:
        return session.room_io.linked_participant
    except RuntimeError:  # The session has no room.
        return None


class UserTap(Tap):
    """Records a session's input.

    A session's transcripts have no times, so each final is timed by the speech since the last.
    """

    def __init__(
        self, session: AgentSession[Any], room: rtc.Room | None, recorder: Recorder
    ) -> None:
        super().__init__(recorder)
        self._session = session
        self._room = room
        self._roster = Roster(None, frozenset(), frozenset(), frozenset(), screen_share=False)
        self._speaker = _UNLINKED
        self._frames = FrameInput(self._on_audio)
        self._clock = clock.TrackClock()
        self._input: _TappedInput | None = None
        self._allowed = True
        self._speaking = False
        self._start_s: float | None = None
        self._end_s: float | None = None
        self._last_span: tuple[float, float] | None = None
        self._final_at_s = recorder.now_s
        self._on(session, "agent_state_changed", self._attach)
        self._on(session, "user_state_changed", self._on_state)
        self._on(session, "user_input_transcribed", self._on_transcript)
        if room:
            self._on(room, "participant_disconnected", lambda who: recorder.absent(who.identity))
        self._attach()

    async def aclose(self) -> None:
        await super().aclose()
        if self._input:
            self._input.on_frame = None
        with self.guard():
            self._flush()

    @property
    def _shared_mic(self) -> bool:
        stt = stt_of(self._session)
        return isinstance(stt, STT) and stt.options.shared_mic

    def _attach(self, _event: object = None) -> None:
        link = head = self._session.input.audio
        while link is not None and link is not self._input:
            link = link.source
        if head is not None and link is None:
            self._session.input.audio = self._input = _TappedInput(
                head, self.guard()(self._on_frame)
            )

    def _on_frame(self, frame: rtc.AudioFrame) -> None:
        speaker, allowed = self._linked_speaker(), self._session.input.audio_enabled
        if (speaker.identity, allowed) != (self._speaker.identity, self._allowed):
            self._flush()
        self._speaker, self._allowed = speaker, allowed
        has_left = self._room and speaker.identity not in self._room.remote_participants
        if speaker is _UNLINKED or not has_left:
            self._recorder.present(speaker)
        self._frames.push(frame)

    def _on_audio(self, pcm: Pcm) -> None:
        self._record(self._clock.push(pcm, to_samples(self._recorder.now_s)))

    def _flush(self) -> None:
        self._frames.flush()
        self._record(self._clock.flush(to_samples(self._recorder.now_s)))

    def _record(self, blocks: list[clock.Block]) -> None:
        track = TrackKey(self._speaker.identity, _TRACK_ID)
        stt = stt_of(self._session)
        num_speakers = stt.options.num_speakers if isinstance(stt, STT) else None
        for block in blocks:
            audio = TrackBlock(track, block.offset, block.pcm, self._shared_mic, num_speakers)
            self._recorder.add_audio(audio, allowed=self._allowed)

    def _linked_speaker(self) -> Speaker:
        participant = _linked_participant(self._session)
        return self._roster.speaker(participant) if participant else self._speaker

    def _on_state(self, event: UserStateChangedEvent) -> None:
        at_s = self._recorder.at_s(event.created_at)
        if event.new_state == "speaking":
            self._start_s = at_s if self._start_s is None else self._start_s
        elif self._speaking:
            self._end_s = at_s
        self._speaking = event.new_state == "speaking"

    def _on_transcript(self, event: UserInputTranscribedEvent) -> None:
        if not event.is_final:
            return
        now_s = self._recorder.now_s
        if self._start_s is not None:
            end_s = now_s if self._speaking or self._end_s is None else self._end_s
            self._last_span = self._start_s, max(self._start_s, end_s)
        elif not self._last_span or now_s - self._final_at_s > 1.0:
            self._last_span = self._final_at_s, now_s
        self._start_s, self._end_s = now_s if self._speaking else None, None
        self._final_at_s = now_s
        voice = event.speaker_id if self._shared_mic else None
        speaker = self._speaker.with_voice(voice) if voice else self._speaker
        stt = stt_of(self._session)
        self._recorder.use_model(stt.model if stt else None)
        start_s, end_s = self._last_span
        text = event.transcript.strip()
        self._recorder.add_final(Utterance("", speaker, text, start_s, end_s, track_id=_TRACK_ID))


class _TappedInput(io.AudioInput):
    """Shows each frame to the tap on its way to the session."""

    def __init__(self, source: io.AudioInput, on_frame: Callable[[rtc.AudioFrame], None]) -> None:
        super().__init__(label="NoteTaker", source=source)
        self.on_frame: Callable[[rtc.AudioFrame], None] | None = on_frame

    async def __anext__(self) -> rtc.AudioFrame:
        frame = await super().__anext__()
        if self.on_frame:
            self.on_frame(frame)
        return frame
