"""Records what an `AgentSession` says: its own text, and its audio as far as it was played."""

import asyncio
import math
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from livekit import rtc
from livekit.agents import AgentSession, ConversationItemAddedEvent
from livekit.agents.llm import ChatMessage
from livekit.agents.voice import io

from ...client.frames import FrameInput
from ...core.audio import Pcm, Tape, to_samples, to_seconds
from ...core.transcript import Speaker, TrackKey, Utterance
from .recorder import Recorder
from .takes import TrackBlock
from .tap import Tap

_TICK_S = 0.2
_TRACK_ID = "agent"


class _Reply(NamedTuple):
    addressee: str | None
    began_s: float


class AgentTap(Tap):
    """Records a session's output, except replies to someone who has opted out.

    Args:
        addressee: Called from within a reply, it returns the identity that the reply is for.
    """

    def __init__(
        self,
        session: AgentSession[Any],
        speaker: Speaker,
        recorder: Recorder,
        addressee: Callable[[], str | None],
    ) -> None:
        super().__init__(recorder)
        self._addressee = addressee
        self._began_s = ContextVar[float]("began_s")
        self._session = session
        self._speaker = speaker
        self._track = TrackKey(speaker.identity, _TRACK_ID)
        self._output: _TappedOutput | None = None
        self._kept_to_s = -math.inf
        recorder.present(speaker)
        # A session gets its output when it starts, and may speak before it says that it has.
        self._on(session, "agent_state_changed", self._attach)
        self._on(session, "speech_created", self._on_speech)
        self._on(session, "conversation_item_added", self._on_item)
        self._attach()

    async def aclose(self) -> None:
        await super().aclose()
        if self._output:
            self._output.stop_recording()

    def _on_speech(self, _event: object) -> None:
        self._began_s.set(self._recorder.now_s)  # The reply's tasks inherit the value.
        self._attach()

    def current_reply(self) -> _Reply:
        """Return the reply that the calling code is part of."""
        return _Reply(self._addressee(), self._began_s.get(self._recorder.now_s))

    def _attach(self, _event: object = None) -> None:
        link = head = self._session.output.audio
        while link is not None and link is not self._output:
            link = link.next_in_chain
        if head is not None and link is None:
            self._output = _TappedOutput(head, self)
            self._session.output.audio = self._output

    @property
    def now(self) -> int:
        """The present sample of the meeting."""
        return to_samples(self._recorder.now_s)

    def played(self, offset: int, pcm: Pcm, reply: _Reply) -> None:
        if allowed := self._may_keep(reply):
            self._kept_to_s = to_seconds(offset + len(pcm))
        with self.guard():
            self._recorder.add_audio(TrackBlock(self._track, offset, pcm), allowed=allowed)

    def _may_keep(self, reply: _Reply) -> bool:
        """A reply can repeat its request, so it stays private even after an opt-in."""
        opted_out = reply.began_s < self._recorder.opt_outs.until_s(reply.addressee or "")
        return not (self._recorder.paused or opted_out)

    def _on_item(self, event: ConversationItemAddedEvent) -> None:
        """After an interruption, the message holds only the words that were played."""
        item = event.item
        if isinstance(item, ChatMessage) and item.role == "assistant" and item.text_content:
            now = time.time()
            start_s = self._recorder.at_s(item.metrics.get("started_speaking_at", now))
            end_s = self._recorder.at_s(item.metrics.get("stopped_speaking_at", now))
            allowed = self._may_keep(self.current_reply())
            if allowed or start_s < self._kept_to_s:
                text = item.text_content
                said = Utterance(item.id, self._speaker, text, start_s, end_s, track_id=_TRACK_ID)
                self._recorder.add_final(replace(said, exact=True), allowed=allowed)


class _TappedOutput(io.AudioOutput):
    """Gives the tap the agent's audio at the pace at which it plays.

    Audio is captured faster than it plays, and a sink reports its progress only when it stops.
    Waiting for that report would lose a whole speech if the process were killed.
    """

    def __init__(self, sink: io.AudioOutput, tap: AgentTap) -> None:
        super().__init__(
            label="NoteTaker",
            capabilities=io.AudioOutputCapabilities(pause=True),
            next_in_chain=sink,
            sample_rate=sink.sample_rate,
        )
        self._tap = tap
        self._unplayed = Tape()
        self._frames = FrameInput(self._unplayed.append)
        self._offset = 0
        self._reply = tap.current_reply()
        self._started = self._paused = False
        self._recording = True
        self._timer: asyncio.TimerHandle | None = None

    @property
    def _sink(self) -> io.AudioOutput:
        assert self.next_in_chain
        return self.next_in_chain

    def stop_recording(self) -> None:
        self._catch_up()
        self._recording = False
        self._reset()

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        self._catch_up()
        if self._recording:
            with self._tap.guard():
                self._reply = self._tap.current_reply()
                self._frames.push(frame)
        await self._sink.capture_frame(frame)
        await super().capture_frame(frame)

    def flush(self) -> None:
        super().flush()
        with self._tap.guard():
            self._frames.flush()
        self._sink.flush()

    def clear_buffer(self) -> None:
        self._catch_up()
        self._started = False
        self._sink.clear_buffer()

    def pause(self) -> None:
        self._catch_up()
        self._paused = True
        super().pause()

    def resume(self) -> None:
        self._catch_up()
        self._paused = False
        super().resume()

    def on_playback_started(self, *, created_at: float) -> None:
        self._catch_up()
        self._started = self._recording
        self._tick()
        super().on_playback_started(created_at=created_at)

    def on_playback_finished(
        self,
        *,
        playback_position: float,
        interrupted: bool,
        synchronized_transcript: str | None = None,
    ) -> None:
        self._release(to_samples(playback_position) - self._unplayed.start)
        self._reset()
        if self._pending_playback_count:  # It is 0 for a speech that began before the tap.
            super().on_playback_finished(
                playback_position=playback_position,
                interrupted=interrupted,
                synchronized_transcript=synchronized_transcript,
            )

    def _tick(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._started:
            self._catch_up()
            self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def _catch_up(self) -> None:
        now = self._tap.now
        if self._started and not self._paused:
            self._release(now - self._offset)
        self._offset = max(self._offset, now)

    def _release(self, num_samples: int) -> None:
        pcm = self._unplayed.read(self._unplayed.start, self._unplayed.start + num_samples)
        if len(pcm) and self._recording:
            self._unplayed.forget_before(self._unplayed.start + len(pcm))
            self._tap.played(self._offset, pcm, self._reply)
            self._offset += len(pcm)

    def _reset(self) -> None:
        self._unplayed, self._started = Tape(), False
        self._frames = FrameInput(self._unplayed.append)
        self._tick()
