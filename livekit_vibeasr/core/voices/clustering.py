"""Decides who said each piece of speech on one microphone, live and in the final pass alike.

1. Pieces of a few words or more are merged by average linkage while they sound like one person.
2. A cluster becomes a voice if it has said enough, and clearly differs from every larger voice.
3. Each piece gets a voice by Viterbi's algorithm, from its embedding, its label and its neighbours.

The speech model's labels are evidence in each step, and the voices can overrule them.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ..audio import to_seconds
from ..protocol import Segment, VoiceCalibration
from ..text import ends_sentence, word_keys
from ..transcript import Span
from .embeddings import EmbeddingStats, Matrix, compare, pool

_MIN_WORDS = 3
"""Everyone's "um" and "okay" sound more like each other than like their speakers' sentences."""
_BREVITY = 0.1
"""Short pieces differ from a person's long ones, however many are pooled, by this share of their
noise. `benchmarks.voice_fit` fits it."""
_HOUR_S = 3600.0
_OTHER_LABEL = 1.2
"""Two labels of one context lower a similarity by this many times 1 - `same_voice`."""
_MAX_MISLABELLED = 0.1
"""That falls to nothing as this share of the speech turns up under another voice's label."""
_LABEL_NEIGHBOURS = 4
_STRICTER = (0.25, 0.5, 0.75)
"""While known people are missing, the threshold goes these shares of the way to 1."""
_BLOCK = 1000

# The log of the odds that a speaker goes on. Each is a round figure, and none was fitted.
_MID_SENTENCE = 2.0
_NEXT_SENTENCE = 1.0
_NO_PAUSE = 1.0
_LONG_PAUSE = 0.1
_NEW_LABEL = -1.0
_NO_PAUSE_S = 0.05
_LONG_PAUSE_S = 1.0


@dataclass(frozen=True)
class VoiceSample:
    """A piece of speech that is taken to be one person's.

    Attributes:
        stats: Empty if the piece was too short to embed.
        label: The speech model's. It means something only within its `context`.
        words: Its different words, if it says enough to define a voice. Others only get one.
    """

    stats: EmbeddingStats
    span: Span
    label: int | None
    context: int
    ends_sentence: bool
    words: frozenset[str]

    @classmethod
    def of(cls, segment: Segment, calibration: VoiceCalibration) -> Self:
        span = Span(to_seconds(segment.start), to_seconds(segment.end))
        speech_s = to_seconds(segment.embedded_samples or segment.end - segment.start)
        stats = EmbeddingStats.of(segment.embedding, speech_s, calibration)
        keys = word_keys(segment.text)
        words = frozenset(keys if stats and len(keys) >= _MIN_WORDS else ())
        is_end = ends_sentence(segment.text)
        return cls(stats, span, segment.label, segment.context, is_end, words)


Cluster = list[int]
"""Indices of samples."""


def find_voices(
    samples: Sequence[VoiceSample],
    calibration: VoiceCalibration,
    num_speakers: int | None = None,
    heard_s: float = 0.0,
) -> list[Cluster]:
    """Return each voice's samples, most speech first. Stray samples are in no voice.

    Args:
        num_speakers: There are no more voices than this, and it takes less to reach it.
        heard_s: All the speech so far, if the samples are only some of it.
    """
    heard_s = min(_HOUR_S, max(heard_s, sum(sample.stats.duration_s for sample in samples)))
    clusters = [[index] for index, sample in enumerate(samples) if sample.words]
    lenient = calibration.same_voice

    def cluster(limit: float, trust: float) -> list[Cluster]:
        penalty = trust * _OTHER_LABEL * (1 - limit)
        return _distinct(samples, _link(samples, clusters, limit, penalty), limit, penalty, heard_s)

    voices = cluster(lenient, trust=0.0)
    if trust := _trust_in_labels(samples, voices):
        voices = cluster(lenient, trust)
    for share in _STRICTER:
        if len(voices) < (num_speakers or 0):
            voices = cluster(lenient + share * (1 - lenient), trust)
    while num_speakers and len(voices) > num_speakers:
        voices = _without_least_distinct(samples, voices)
    return voices


def assign_voices(
    samples: Sequence[VoiceSample],
    voices: Sequence[Cluster],
    calibration: VoiceCalibration,
    start: int = 0,
) -> list[int]:
    """Return the index in `voices` of each sample from `start` on. Scores are logs of odds."""
    judged = samples[start:]
    if len(voices) < 2 or not judged:
        return [0] * len(judged)
    fits = _label_odds(samples, voices, start)
    if embedded := [index for index, sample in enumerate(judged) if sample.stats]:
        similarity, spread = compare(
            [judged[i].stats for i in embedded], pool_clusters(samples, voices)
        )
        # All voices are judged with one spread, or a voice that is little known would fit anything.
        variance = spread.min(axis=1, keepdims=True) ** 2
        fits[embedded] += similarity * (1 - calibration.same_voice) / variance
    return _best_path(fits, [_odds_of_staying(*pair) for pair in pairwise(judged)])


def pool_clusters(
    samples: Sequence[VoiceSample], clusters: Sequence[Cluster]
) -> list[EmbeddingStats]:
    return [pool(samples[index].stats for index in cluster) for cluster in clusters]


def _trust_in_labels(samples: Sequence[VoiceSample], voices: Sequence[Cluster]) -> float:
    """Return 1 if no label covers two of the voices that the embeddings alone give, or less."""
    spoken_s: dict[Hashable, Matrix] = defaultdict(lambda: np.zeros(len(voices), np.float32))
    for voice, cluster in enumerate(voices):
        for sample in map(samples.__getitem__, cluster):
            if sample.label is not None:
                spoken_s[sample.context, sample.label][voice] += sample.stats.duration_s
    if not spoken_s:
        return 0.0
    table = np.array(list(spoken_s.values()))
    mislabelled = 1 - float(table.max(axis=1).sum() / table.sum())
    return max(0.0, 1 - mislabelled / _MAX_MISLABELLED)


def _link(
    samples: Sequence[VoiceSample], clusters: list[Cluster], limit: float, penalty: float
) -> list[Cluster]:
    """Merge by average linkage while the similarity is above `limit`. Labels cost `penalty`."""
    if len(clusters) > _BLOCK:  # A block at a time first, which bounds the matrix for any length.
        blocks = (clusters[at : at + _BLOCK] for at in range(0, len(clusters), _BLOCK))
        clusters = [
            cluster for block in blocks for cluster in _link(samples, block, limit, penalty)
        ]
    if len(clusters) < 2:
        return clusters
    pools = pool_clusters(samples, clusters)
    weights = np.array([each.precision for each in pools], np.float32)
    means = np.array([each.total for each in pools]) / weights[:, None]
    similarity = means @ means.T - penalty * _disagreement(samples, clusters)
    clusters = list(clusters)
    while True:
        # All pairs that are each other's nearest can merge at once, with the same result.
        np.fill_diagonal(similarity, -np.inf)
        nearest, own = similarity.argmax(axis=1), np.arange(len(clusters))
        pairs = (nearest[nearest] == own) & (own < nearest) & (similarity[own, nearest] > limit)
        if not pairs.any():
            return clusters
        kept, gone = own[pairs], nearest[pairs]
        share = (weights[kept] / (weights[kept] + weights[gone]))[:, None]
        for matrix in (similarity, similarity.T):
            matrix[kept] = share * matrix[kept] + (1 - share) * matrix[gone]
        weights[kept] += weights[gone]
        for first, second in zip(kept, gone, strict=True):
            clusters[first] = clusters[first] + clusters[second]
        rest = np.delete(own, gone)
        similarity, weights = similarity[rest][:, rest], weights[rest]
        clusters = [clusters[index] for index in rest]


def _distinct(
    samples: Sequence[VoiceSample],
    clusters: list[Cluster],
    limit: float,
    penalty: float,
    heard_s: float,
) -> list[Cluster]:
    """Return the clusters that are voices. One that is only too alike joins the nearest.

    Crosstalk adds up, and a phrase that someone repeats can sound like a person of its own. So the
    longer the meeting, and the nearer another voice, the more different words a voice needs: after
    an hour, about 14 for a plain stranger and 30 for a similar one.
    """
    pools = pool_clusters(samples, clusters)
    needed = (1 - limit) * math.sqrt(heard_s)
    num_words: dict[int, float] = {}
    labels: set[Hashable] = set()
    for index in sorted(range(len(clusters)), key=lambda index: -pools[index].duration_s):
        members = [samples[i] for i in clusters[index]]
        own = {(each.context, each.label) for each in members if each.label is not None}
        count = len({word for each in members for word in each.words})
        # However little someone says, a label of their own vouches that they are no stray sound.
        is_vouched_for = bool(own) and own.isdisjoint(labels)
        if is_vouched_for or count >= needed or not num_words:
            num_words[index] = math.inf if is_vouched_for else count
            labels |= own
    apart = penalty * _disagreement(samples, [clusters[index] for index in num_words])
    voices: dict[int, Cluster] = {}
    stats: dict[int, EmbeddingStats] = {}
    for rank, index in enumerate(num_words):
        owner = rank
        if voices:
            (similarity,), (spread,) = compare([pools[index]], list(stats.values()))
            similarity -= apart[rank, list(voices)]
            alike = similarity + spread + _BREVITY * len(clusters[index]) / pools[index].precision
            if alike.max() > limit:
                owner = list(voices)[alike.argmax()]
            elif num_words[index] * (1 - similarity.max()) < needed:
                continue
        voices[owner] = voices.get(owner, []) + clusters[index]
        stats[owner] = stats.get(owner, EmbeddingStats()) + pools[index]
    return list(voices.values())


def _without_least_distinct(samples: Sequence[VoiceSample], voices: list[Cluster]) -> list[Cluster]:
    """Drop the voice whose speech would be least out of place in a larger one."""
    pools = pool_clusters(samples, voices)
    similarity, _ = compare(pools, pools)
    costs = [(1 - similarity[n, :n].max()) * pools[n].duration_s for n in range(1, len(voices))]
    dropped = 1 + int(np.argmin(costs))
    return voices[:dropped] + voices[dropped + 1 :]


def _disagreement(samples: Sequence[VoiceSample], clusters: Sequence[Cluster]) -> Matrix:
    """Return the share of two clusters' pairs of samples that the labels give to two people.

    Equal labels count for nothing, because a model that fails gives everyone the same one.
    """
    labels: dict[Hashable, int] = {}
    contexts: dict[int, int] = {}
    entries = [
        (
            row,
            labels.setdefault((sample.context, sample.label), len(labels)),
            contexts.setdefault(sample.context, len(contexts)),
            1 / len(cluster),
        )
        for row, cluster in enumerate(clusters)
        for sample in map(samples.__getitem__, cluster)
        if sample.label is not None
    ]
    by_label, by_context = (
        np.zeros((len(clusters), len(n)), np.float32) for n in (labels, contexts)
    )
    for row, label, context, share in entries:
        by_label[row, label] += share
        by_context[row, context] += share
    return by_context @ by_context.T - by_label @ by_label.T


def _label_odds(samples: Sequence[VoiceSample], voices: Sequence[Cluster], start: int) -> Matrix:
    """A label favours the voices that spoke under it just before and after."""
    spoken: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
    for index, voice in sorted((i, voice) for voice, each in enumerate(voices) for i in each):
        if (sample := samples[index]).label is not None:
            spoken[sample.context, sample.label].append((index, voice))
    counts = np.zeros((len(samples) - start, len(voices)), np.float32)
    for index, sample in enumerate(samples[start:], start):
        under = spoken.get((sample.context, sample.label), [])
        at = bisect_left(under, (index, 0))
        for _, voice in under[max(0, at - _LABEL_NEIGHBOURS) : at + _LABEL_NEIGHBOURS]:
            counts[index - start, voice] += 1
    odds: Matrix = np.log1p(2 * counts)
    return odds


def _odds_of_staying(before: VoiceSample, after: VoiceSample) -> float:
    """Return the prior odds that one person said both samples."""
    if before.context == after.context and len({before.label, after.label} - {None}) > 1:
        return _NEW_LABEL
    pause_s = abs(after.span.start_s - before.span.end_s)
    if pause_s >= _LONG_PAUSE_S:
        return _LONG_PAUSE
    odds = _NEXT_SENTENCE if before.ends_sentence else _MID_SENTENCE
    return odds + _NO_PAUSE * (pause_s < _NO_PAUSE_S)


def _best_path(fits: Matrix, staying: Sequence[float]) -> list[int]:
    """Return the likeliest voice of each sample, by Viterbi's algorithm.

    `fits` has a row for each sample and a column for each voice. `staying` has the reward for
    keeping the voice across each boundary.
    """
    scores = fits[0].astype(float)
    origins = []
    for fit, reward in zip(fits[1:], staying, strict=True):
        moves = scores[:, None] + reward * np.eye(len(scores))
        origins.append(moves.argmax(axis=0))
        scores = moves.max(axis=0) + fit
    path = [int(scores.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]
