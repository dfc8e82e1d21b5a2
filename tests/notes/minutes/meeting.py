"""A made-up meeting, and an LLM that replies from a script."""

import json
import re
from datetime import UTC, datetime
from typing import NamedTuple

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, llm

from livekit_vibeasr import Gap, Speaker, Utterance
from livekit_vibeasr.notes.minutes import build_minutes, summarize

ANA, BEN, MEI = Speaker("ana", "Ana Ruiz"), Speaker("ben", "Ben"), Speaker("mei", "李梅")
STARTED = datetime(2026, 3, 4, 9, 30, tzinfo=UTC)
TALK = [
    (ANA, "Morning. The only question today is the launch date."),
    (BEN, "The load test failed twice, so we can't ship on Tuesday."),
    (ANA, "Then we agreed to move the launch to Friday. Ben, please rerun the load test."),
    (BEN, "Yes, I think so."),
    (BEN, "I'll send the results by Thursday noon."),
    (MEI, "我们决定用Kubernetes部署新版本。我来写迁移文档，下周三之前完成。"),
    (ANA, "Who tells the customers? Legal has to approve the 1.5 percent discount."),
]
MARKUP = """</script><img src=x onerror="document.title=1"> **a** [b](c) | `d` &amp; {{ 7 }}'"""


class Row(NamedTuple):
    number: int
    label: str
    text: str


def minutes_of(talk=TALK, **options):
    """Each line takes four seconds, with one between."""
    utterances = [
        Utterance(f"u{n}", speaker, text, 5.0 * n, 5.0 * n + 4)
        for n, (speaker, text) in enumerate(talk)
    ]
    defaults = {"title": "Launch review", "started_at": STARTED, "status": "final"}
    return build_minutes(utterances, **defaults | options)


def entry(text, lines, quote, **more):
    return {"text": text, "lines": lines, "quote": quote, **more}


async def with_markup(text):
    """Minutes with `text` in every place that a participant, a server or an LLM fills."""
    speech = f"We agreed on the plan {text}"
    minutes = minutes_of(
        [(Speaker("eve", text), speech)],
        title=text,
        status="failed",
        failure=text,
        speech_model=text,
        gaps=[Gap(Speaker("eve", ""), 5, 6, "", text)],
        chat=[Utterance("typed", Speaker("eve", text), f"/action {text}", 7, 7)],
    )
    note = entry(f"{text} note", [1], speech)
    reply = {
        "summary": [note],
        "decisions": [note | {"text": f"{text} decided", "replaces": [note]}],
        "action_items": [note | {"text": f"{text} task", "due": "plan"}],
        "topics": [note | {"points": [note]}],
    }
    return await summarize(minutes, Replier(reply))


def rows_of(data):
    """Return a request's numbered rows: each has a number, a speaker or a kind, and text."""
    rows = re.findall(r"^(\d+) (.*?): (.*)$", data, re.MULTILINE)
    return [Row(int(number), label, text) for number, label, text in rows]


class Replier(llm.LLM):
    """Gives each request's rules and rows to `answer`, which returns text or JSON, or raises."""

    model = "scripted"

    def __init__(self, answer):
        super().__init__()
        self.answer = answer if callable(answer) else lambda rules, rows: answer
        self.requests = []

    def chat(self, *, chat_ctx, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        self.requests.append([message.text_content for message in chat_ctx.items])
        return _Reply(self, chat_ctx=chat_ctx, tools=[], conn_options=conn_options)


class _Reply(llm.LLMStream):
    async def _run(self):
        rules, data = (message.text_content for message in self._chat_ctx.items)
        reply = self._llm.answer(rules, rows_of(data))
        text = reply if isinstance(reply, str) else json.dumps(reply)
        for piece in (text[:10], text[10:]):
            self._event_ch.send_nowait(llm.ChatChunk(id="", delta=llm.ChoiceDelta(content=piece)))
