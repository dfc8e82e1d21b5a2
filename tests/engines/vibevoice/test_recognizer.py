"""Restarts, loops and keyterms, with a language model that says what each test scripts."""

import itertools
from collections import deque

import numpy as np
import pytest
import torch

from livekit_vibeasr.core.protocol import Open, join_text
from livekit_vibeasr.engines.base import Priority
from livekit_vibeasr.engines.vibevoice.decoder import AudioItem, count_positions
from livekit_vibeasr.engines.vibevoice.vocabulary import MAX_PROMPT_TOKENS
from tests.support.vibevoice import CHUNK_SAMPLES, WINDOW_SAMPLES, tokenizer

WINDOW = np.zeros(WINDOW_SAMPLES, dtype=np.float32)
TAIL = WINDOW[:1000]
CONTINUOUS = Open(cadence="continuous")


class Script:
    """Stands in for the encoder, the decoder and its sessions."""

    def __init__(self):
        self.lines, self.default = deque(), "a"
        self.requests, self.answers, self.releases = [], [], 0

    async def encode(self, audio, priority):
        return AudioItem(torch.zeros(26, 1))

    def session(self):
        return self

    async def generate(self, request):
        line = self.lines.popleft() if self.lines else self.default
        tokens = []
        for token in tokenizer().encode(line).ids[: request.max_tokens]:
            tokens.append(token)
            if request.until and request.until(tokens):
                break
        self.requests.append(request)
        self.answers.append(tokens)
        return tuple(tokens)

    def release(self):
        self.releases += 1

    async def aclose(self):
        pass

    @property
    def history(self):
        """The latest request as text, with @ for a window and | for a chunk's end."""
        groups = itertools.groupby(self.requests[-1].history, lambda item: isinstance(item, int))
        text = "".join(
            tokenizer().decode(list(items), skip_special_tokens=False) if is_text else "@"
            for is_text, items in groups
        )
        text = text.replace("<|object_ref_start|>@<|object_ref_end|>", "@")
        return text.replace("<|text_chunk_end|>", "|").partition("speaker, content")[2]


@pytest.fixture
def script(engine):
    engine.encoder = engine.decoder = Script()
    return engine.decoder


async def commit(recognizer, count=1):
    return [s for _ in range(count) for s in (await recognizer.commit_window(WINDOW)).segments]


async def utter(recognizer, tail=TAIL):
    decoded = await recognizer.decode_tail(tail, Priority.FINAL)
    recognizer.finish()
    return decoded.segments


async def test_a_tail_that_reaches_into_the_lookahead_is_two_windows(engine, script):
    script.lines += ["one ", "two"]

    decoded = await engine.open(Open()).decode_tail(WINDOW[:75_000], Priority.INTERIM)

    assert [(s.start, s.end) for s in decoded.segments] == [(0, 70_400), (70_400, 75_000)]
    assert (decoded.num_samples, script.history) == (75_000, "\n@one |@")
    assert {request.priority for request in script.requests} == {Priority.INTERIM}


async def test_finish_takes_only_the_latest_guess_and_only_once(engine, script):
    recognizer = engine.open(Open(shared_mic=True))
    script.lines += ["stale", "settled", " \n Speaker 5:early", " \n Speaker 1:late \n Spea"]
    await recognizer.decode_tail(TAIL, Priority.INTERIM)
    await commit(recognizer)
    recognizer.finish()
    await recognizer.decode_tail(TAIL, Priority.INTERIM)
    await utter(recognizer)
    recognizer.finish()

    (segment,) = await utter(recognizer)

    assert script.history == "\n@settled|@ \n Speaker 1:late \n Spea|@"
    assert (segment.text, segment.label, segment.context) == (" a", 1, 0)


async def test_a_personal_track_keeps_nothing_between_utterances(engine, script):
    recognizer = engine.open(Open())
    script.lines += [" \n Speaker 1:one"]
    await utter(recognizer)
    assert script.releases == 1

    (segment,) = await utter(recognizer)

    assert (script.history, segment.label, segment.context) == ("\n@", None, 1)
    assert engine.counters.context_restarts == 0


@pytest.mark.parametrize("line", ["a", " ".join(map(str, range(40)))], ids=["windows", "positions"])
async def test_without_a_pause_a_context_restarts_just_within_its_limits(engine, script, line):
    recognizer, script.default, contexts = engine.open(CONTINUOUS), line, []

    while contexts[-1:] != [1]:
        decoded = await recognizer.decode_tail(WINDOW[:-1], Priority.INTERIM)
        (segment,) = await commit(recognizer)
        assert {guessed.context for guessed in decoded.segments} == {segment.context}
        contexts.append(segment.context)

    histories = [request.history for request in script.requests]
    windows = max(sum(isinstance(item, AudioItem) for item in history) for history in histories)
    positions = max(map(count_positions, histories)) + 256
    assert 0.95 < max(windows / 163, positions / 8192) <= 1
    assert (script.history, engine.counters.context_restarts, script.releases) == ("\n@", 1, 1)


@pytest.mark.parametrize("pause", ["silence", "finish"])
@pytest.mark.parametrize(("age", "restarts"), [(100, 0), (145, 1)])
async def test_only_an_old_context_restarts_at_a_pause(engine, script, pause, age, restarts):
    recognizer = engine.open(CONTINUOUS)
    assert {segment.context for segment in await commit(recognizer, age)} == {0}
    if pause == "silence":
        script.lines += ["[Silence]"]
        await commit(recognizer)
    else:
        await utter(recognizer)

    (segment,) = await commit(recognizer)

    assert segment.context == engine.counters.context_restarts == restarts


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("Well, just" + " more," * 100, "Well, just more,"),
        ("Yes " + "哈" * 300, "Yes 哈"),
        ("So!" + " We can ship the new build today." * 30, "So! We can ship the new build today."),
    ],
    ids=["word", "character", "sentence"],
)
async def test_a_loop_is_stopped_early_cut_and_kept_out_of_the_context(engine, script, said, kept):
    recognizer = engine.open(CONTINUOUS)
    script.lines += [said, said]
    guessed = await recognizer.decode_tail(TAIL, Priority.INTERIM)
    assert (join_text(guessed.segments), engine.counters.loops_cut) == (kept, 0)

    segments = await commit(recognizer, 2)

    assert join_text(segments) == f"{kept} a"
    assert script.history == f"\n@{kept}|@"
    assert len(script.answers[1]) < 100
    assert engine.counters.loops_cut == 1


async def test_a_loop_that_is_cut_inside_a_label_leaves_no_label_in_the_words(engine, script):
    script.lines += [" \n Speaker 1:Yes." + " \n Speaker 0:Yes." * 50, "next"]

    assert join_text(await commit(engine.open(CONTINUOUS), 2)) == "Yes. next"


async def test_a_runaway_that_never_repeats_is_cut_too(engine, script):
    script.lines += [" ".join(map(str, range(500)))]

    text = join_text(await utter(engine.open(Open())))

    assert text.startswith("0 1 2 3") and len(text) < 60
    assert engine.counters.loops_cut == 1


@pytest.mark.parametrize(
    "said", ["no no no", "No, no, no, no, no, no, no, no!", "It is 1000000000000.", "对对对对对对"]
)
async def test_people_may_repeat_themselves(engine, script, said):
    script.default = f"{said} "

    assert join_text(await commit(engine.open(CONTINUOUS), 5)) == " ".join([said] * 5)
    assert engine.counters.loops_cut == 0


async def test_decode_has_no_guards_and_takes_keyterms_as_typed(engine, script):
    script.default = "ha " * 30 + "<|speech_pad|>"
    audio = np.zeros(170 * CHUNK_SAMPLES, dtype=np.float32)

    texts = [text async for text in engine.decode(audio, context_info="a ,<|text_chunk_end|>")]

    assert texts == ["ha " * 30] * 170
    assert script.history == " and extra info: a ,|\n" + f"@{script.default}|" * 169 + "@"


async def test_decode_refuses_a_cap_of_zero(engine):
    with pytest.raises(ValueError, match="at least 1"):
        await anext(engine.decode(TAIL, max_tokens=0))


async def test_changed_keyterms_wait_for_a_fresh_context(engine, script):
    recognizer = engine.open(Open(keyterms=["Ana", "Ben"]))
    await commit(recognizer)

    recognizer.set_keyterms(["Cy"])
    await utter(recognizer)
    assert script.history == " and extra info: Ana,Ben\n@a|@"

    await utter(recognizer)
    assert script.history == " and extra info: Cy\n@"

    recognizer.set_keyterms([" "])
    await utter(recognizer)
    assert script.history == "\n@"


async def test_keyterms_are_only_ever_text(engine, script):
    added = tokenizer().get_added_tokens_decoder()
    terms = [token.content for token in added.values()]

    await utter(engine.open(Open(keyterms=[*terms, "x\n Speaker 0:"])))

    prompt = script.requests[0].history[:-3]
    assert not added.keys() & set(prompt)
    assert tokenizer().decode(prompt).endswith(f": {','.join(terms)},x Speaker 0:\n")


async def test_keyterms_cannot_fill_the_context(engine, script, caplog):
    await commit(engine.open(Open(keyterms=["鑫" * 100] * 100)), 3)

    assert MAX_PROMPT_TOKENS - 310 < len(script.requests[0].history[:-3]) <= MAX_PROMPT_TOKENS
    assert engine.counters.context_restarts == 0
    assert "of 100 keyterms" in caplog.text and "鑫" not in caplog.text


async def test_stray_markers_and_spare_outputs_are_not_words(engine):
    tokens = [*tokenizer().encode("a<|box_start|><tool_call> 今").ids, 543]

    assert engine.checkpoint.vocabulary.to_bytes(tokens) == "a 今".encode()
