"""The two uses of the SDK's private interface, for which pyproject.toml pins one version.

The SDK wakes every stream and every pending request for every track's frames. At 50 tracks that
takes a whole core, and it has no public way to narrow it. These wake only for their own events.
"""

from livekit import rtc
from livekit.rtc._ffi_client import FfiClient
from livekit.rtc._proto.ffi_pb2 import FfiRequest


class AudioStream(rtc.AudioStream):
    """Replaces the SDK's subscription to events before the first frame."""

    def __init__(self, track: rtc.Track, *, sample_rate: int, frame_size_ms: int) -> None:
        super().__init__(track, sample_rate=sample_rate, frame_size_ms=frame_size_ms)
        events, handle = FfiClient.instance.queue, self._ffi_handle.handle
        events.unsubscribe(self._ffi_queue)
        self._ffi_queue = events.subscribe(
            self._loop, filter_fn=lambda event: event.audio_stream_event.stream_handle == handle
        )


async def get_stats(track: rtc.Track) -> list[rtc.stats.RtcStats]:
    """Make the request that `track.get_stats()` makes. An error gives no statistics."""
    client, request = FfiClient.instance, FfiRequest()
    request.get_stats.track_handle = track._ffi_handle.handle
    answers = client.queue.subscribe(filter_fn=lambda event: event.HasField("get_stats"))
    try:
        request_id = client.request(request).get_stats.async_id
        answer = await answers.wait_for(lambda event: event.get_stats.async_id == request_id)
    finally:
        client.queue.unsubscribe(answers)
    return list(answer.get_stats.stats)
