"""The transcription endpoint's wire format, which is OpenAI's. docs/openai-api.md describes it.

Times are seconds from the start of the file.
"""

from typing import Literal

from .protocol import VERSION, Message, VoiceCalibration

TRANSCRIPTIONS_PATH = f"/v{VERSION}/audio/transcriptions"
MODELS_PATH = f"/v{VERSION}/models"

MAX_DURATION_S = 3600
"""The longest recording that the offline model reads in one pass. A longer one is refused."""
MAX_UPLOAD_BYTES = 1024 * 2**20
MAX_PROMPT_CHARS = 4000

UNKNOWN_SPEAKER = "unknown"
"""The speaker of words that the model gave to nobody."""

ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]


class Stretch(Message):
    start: float
    end: float


class DiarizedSegment(Stretch):
    """Words by one speaker, never blank. Sounds and silences have no segment.

    Attributes:
        speaker: "A", "B" and so on, or `UNKNOWN_SPEAKER`. It means something only in one reply.
        embedding: With `voices=true`, which also cuts segments at their pauses. A segment with
            too little speech has none.
    """

    type: Literal["transcript.text.segment"] = "transcript.text.segment"
    id: str
    speaker: str
    text: str
    embedding: tuple[float, ...] | None = None


class Transcription(Message):
    """The reply in the `diarized_json` format. `model` and what follows it are not OpenAI's.

    Attributes:
        segments: In order of start.
        unfinished: Where the model failed, in order. Words spoken there are in no segment.
        voice_encoder: Names the model behind the embeddings.
        voice_calibration: How to compare that model's embeddings.
    """

    task: Literal["transcribe"] = "transcribe"
    duration: float
    text: str
    segments: tuple[DiarizedSegment, ...]
    model: str
    unfinished: tuple[Stretch, ...] = ()
    voice_encoder: str | None = None
    voice_calibration: VoiceCalibration | None = None


class VerboseSegment(Stretch):
    """The fields after `text` are constants. They are Whisper's, and typed clients require them."""

    id: int
    text: str
    seek: int = 0
    tokens: tuple[int, ...] = ()
    temperature: float = 0.0
    avg_logprob: float = 0.0
    compression_ratio: float = 1.0
    no_speech_prob: float = 0.0


class VerboseWord(Stretch):
    word: str


class VerboseTranscription(Message):
    """The reply in the `verbose_json` format. `model` and `unfinished` are not OpenAI's.

    Attributes:
        language: The request's language, or empty. No model reports the one that it heard.
    """

    task: Literal["transcribe"] = "transcribe"
    language: str
    duration: float
    text: str
    segments: tuple[VerboseSegment, ...]
    words: tuple[VerboseWord, ...] | None = None
    model: str
    unfinished: tuple[Stretch, ...] = ()


class ServedModel(Message):
    object: Literal["model"] = "model"
    id: str
    created: int = 0
    owned_by: str = "vibeasr"
    kind: Literal["streaming", "offline"]


class ModelList(Message):
    object: Literal["list"] = "list"
    data: tuple[ServedModel, ...]

    @property
    def live(self) -> str | None:
        """The name of the streaming model, if one is served."""
        return next((model.id for model in self.data if model.kind == "streaming"), None)

    @property
    def offline(self) -> str | None:
        """The name of the offline model, if one is served."""
        return next((model.id for model in self.data if model.kind == "offline"), None)


class ErrorDetail(Message):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None = None
    code: str


class ErrorReply(Message):
    """Comes with 400 or 413 for a bad request, and with 408 for an upload that stalls.

    429 (the queue is full), 500 and 503 are worth another try, after `Retry-After` if it is set.
    """

    error: ErrorDetail
