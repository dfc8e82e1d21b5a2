"""The published checkpoints, pinned so that a change on the hub cannot change a transcript."""

REVISIONS = {
    "microsoft/VibeVoice-ASR-Streaming-7B": "60d858b518b4e19d404af3737f848fc185b30177",
    "microsoft/VibeVoice-ASR-Streaming-1.5B": "4262d23d8a539a6530cf64fbd0b1751ef9a30853",
}

OFFLINE_REVISIONS = {"microsoft/VibeVoice-ASR-HF": "f22241c2062b3b25272bf117397e03d73381037a"}

LANGUAGES = ("de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh")
