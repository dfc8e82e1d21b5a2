"""What a real `AgentSession` needs around it: an LLM, a voice, a microphone and a loudspeaker."""

import asyncio
import time

import numpy as np
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, llm, tts, utils
from livekit.agents.voice import io

from livekit_vibeasr.client.frames import to_frame
from livekit_vibeasr.core.audio import SAMPLE_RATE, to_samples


class ScriptedLLM(llm.LLM):
    """`answer(chat_ctx)` gives text or a `FunctionToolCall`. `requests` keeps each context."""

    def __init__(self, answer=lambda chat_ctx: "Noted.", delay_s=0.0):
        super().__init__()
        self.answer = answer
        self.delay_s = delay_s
        self.requests = []

    def chat(self, *, chat_ctx, tools=None, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        self.requests.append(chat_ctx.copy())
        return _Reply(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class _Reply(llm.LLMStream):
    async def _run(self):
        await asyncio.sleep(self._llm.delay_s)
        answer = self._llm.answer(self._chat_ctx)
        said = {"content": answer} if isinstance(answer, str) else {"tool_calls": [answer]}
        delta = llm.ChoiceDelta(role="assistant", **said)
        self._event_ch.send_nowait(llm.ChatChunk(id=utils.shortuuid(), delta=delta))


class HummingTTS(tts.TTS):
    def __init__(self, seconds_per_word=0.1):
        capabilities = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=capabilities, sample_rate=SAMPLE_RATE, num_channels=1)
        self.seconds_per_word = seconds_per_word
        self.texts = []

    def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
        self.texts.append(text)
        return _Hum(tts=self, input_text=text, conn_options=conn_options)


class _Hum(tts.ChunkedStream):
    async def _run(self, output):
        output.initialize(
            request_id=utils.shortuuid(),
            sample_rate=SAMPLE_RATE,
            num_channels=1,
            mime_type="audio/pcm",
        )
        length = to_samples(self._tts.seconds_per_word * len(self._input_text.split()))
        output.push((3000 * np.sin(np.arange(length) / 30)).astype(np.int16).tobytes())
        output.flush()


class Microphone(io.AudioInput):
    """Runs in real time, and is silent unless told to `say` something."""

    FRAME_S = 0.02

    def __init__(self, speed=1):
        super().__init__(label="microphone")
        self._speed = speed
        self._audio = np.zeros(0, np.int16)
        self._said = asyncio.Event()
        self._due = None

    async def say(self, pcm):
        self._audio = np.concatenate([self._audio, pcm])
        self._said.clear()
        await self._said.wait()

    async def __anext__(self):
        self._due = (self._due or time.monotonic()) + self.FRAME_S / self._speed
        await asyncio.sleep(self._due - time.monotonic())
        size = to_samples(self.FRAME_S)
        pcm, self._audio = self._audio[:size], self._audio[size:]
        if not len(self._audio):
            self._said.set()
        return to_frame(np.pad(pcm, (0, size - len(pcm))))


class Loudspeaker(io.AudioOutput):
    """Takes as long to play as the audio lasts."""

    def __init__(self):
        super().__init__(label="loudspeaker", capabilities=io.AudioOutputCapabilities(pause=False))
        self._began = self._timer = None
        self._length_s = 0.0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self._began is None:
            self._began = time.monotonic()
            self.on_playback_started(created_at=time.time())
        self._length_s += frame.duration

    def flush(self):
        super().flush()
        if self._began is not None and self._timer is None:
            left_s = self._began + self._length_s - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(left_s, self._finish, False)

    def clear_buffer(self):
        if self._began is not None:
            super().flush()
            self._finish(True)

    def _finish(self, interrupted):
        if self._timer:
            self._timer.cancel()
        played_s = min(self._length_s, time.monotonic() - self._began)
        self._began, self._timer, self._length_s = None, None, 0.0
        self.on_playback_finished(playback_position=played_s, interrupted=interrupted)


def said(session, role):
    return [item.text_content for item in session.history.messages() if item.role == role]
