"""A jitter buffer that holds audio for as long as a test says."""

from livekit.rtc._proto import stats_pb2

from livekit_vibeasr.room import ffi, jitter

from .serving import until

PACKET_S, PACKET_SAMPLES = 0.02, 960


class Counters:
    """Stands in for a remote track's statistics. Each poll finds one more packet played."""

    def __init__(self, delay_s):
        self.delay_s, self.flowing, self.num_polls = delay_s, True, 0
        self._stats = stats_pb2.RtcStats()
        self._play(500)

    def arrive(self, *, burst_s=0.0, lost_s=0.0):
        """End a stall. The samples that are played next have not waited any longer yet."""
        self.flowing, received = True, self._stats.inbound_rtp.received
        received.packets_received += round(burst_s / PACKET_S)
        received.packets_lost += round(lost_s / PACKET_S)

    async def polled(self):
        wanted = self.num_polls + 3
        await until(lambda: self.num_polls >= wanted)

    async def get(self, _track):
        self.num_polls += 1
        if self.flowing:
            self._play(1)
        return [self._stats]

    def _play(self, num_packets):
        rtp = self._stats.inbound_rtp
        rtp.received.packets_received += num_packets
        rtp.inbound.jitter_buffer_emitted_count += num_packets * PACKET_SAMPLES
        rtp.inbound.jitter_buffer_delay += num_packets * PACKET_SAMPLES * self.delay_s


def delay_tracks(monkeypatch, delay_s):
    """Every track that is read from now on reports this delay."""
    counters = Counters(delay_s)
    monkeypatch.setattr(jitter, "POLL_S", 0.02)
    monkeypatch.setattr(ffi, "get_stats", counters.get)
    return counters
