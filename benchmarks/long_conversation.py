"""Measures an assistant's requests and memory over a three-hour meeting, in virtual time.

    python -m benchmarks.long_conversation [--turns 10000] [--context 8192]

Ben gives a figure in minute 2. Side talk follows, in which every twentieth turn is a request. At
the end Ana asks for the figure, and for a summary. The LLM is scripted: it searches when asked what
someone said, and its summary keeps the sentences that name a decision. So this shows what reaches
a model, and not what a model makes of it.
"""

import argparse
import asyncio
import functools
import gc
import json
import logging
import re
import statistics
import sys
import time
from pathlib import Path

from livekit.agents import Agent

from benchmarks.turn_taking import load
from livekit_vibeasr.conversation.memory.budget import tool_tokens, total_tokens
from tests.support.conversations import Call, user_lines
from tests.support.conversations import call as tool_call
from tests.support.virtual_time import VirtualTimeLoop

FACT = "We decided that the budget is 48,500 euros."
SCENARIOS = Path(__file__).parent / "scenarios" / "development.jsonl"
MEETING_S = 3 * 3600
PEOPLE = "ana", "ben", "carla"


def is_for_summary(chat_ctx) -> bool:
    return "running summary" in chat_ctx.messages()[0].text_content


def scripted(chat_ctx):
    if is_for_summary(chat_ctx):
        decisions = re.findall(r"We decided[^.]*\.", user_lines(chat_ctx)[0])
        return " ".join([*dict.fromkeys(decisions), "They also talked of other things. " * 40])
    if chat_ctx.items[-1].type == "message" and "what did Ben say" in user_lines(chat_ctx)[-1]:
        return tool_call("search_transcript", '{"words": "budget", "speaker": "Ben"}')
    return "Here you are."


def whole_text(chat_ctx) -> str:
    return json.dumps(chat_ctx.to_provider_format("openai")[0], ensure_ascii=False)


def live_blocks() -> int:
    """Count Python's allocations, but not those of bounded caches that are still filling."""
    for each in gc.get_objects():
        if type(each) is functools._lru_cache_wrapper and each.cache_info().maxsize:
            each.cache_clear()
    gc.collect()
    return sys.getallocatedblocks()


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


async def measure(turns: int, context_tokens: int) -> dict:
    scenarios = [scenario for scenario in load(SCENARIOS) if scenario.agent != "Nova"]
    talk = [line.text for s in scenarios for line in s.turns if line.expect == "listen"]
    call = Call(answer=scripted, context_tokens=context_tokens)
    tools = [call.conversation.search_transcript]
    await call.start(Agent(instructions="Be brief.", tools=tools))
    for_tools, largest, summaries, blocks, resident = tool_tokens(tools), 0, 0, [], []

    def read_requests():
        """Take their sizes, and drop what the test's stand-ins have kept."""
        nonlocal largest, summaries
        for request in call.llm.requests:
            summaries += is_for_summary(request)
            size = total_tokens(request.items) + (0 if is_for_summary(request) else for_tools)
            largest = max(largest, size)
        for kept in call.llm.requests, call.rulings, call.session.tts.texts:
            kept.clear()
        call.stage.room.local_participant.texts.clear()

    async def ask(who, text):
        await call.decide(who, text)
        await call.session.wait_for_idle()
        await call.settle()

    for number in range(turns):
        call.skip(MEETING_S / turns)
        if number == turns * 130 // MEETING_S:
            await call.decide("ben", FACT)
        elif number % 20 == 19:
            await ask("ana", f"Nova, what is item {number} on the agenda?")
        else:
            await call.decide(PEOPLE[1 + number % 2], talk[number % len(talk)])
        read_requests()
        if number % 170 == 0 and number >= turns // 5:
            blocks.append(live_blocks())
            resident.append(resident_mb() if sys.platform == "linux" else 0)

    began_s = time.thread_time()
    await ask("ana", "Nova, what did Ben say about the budget?")
    question_ms = 1000 * (time.thread_time() - began_s)
    found = FACT in call.llm.requests[-1].items[-1].output
    await ask("ana", "Nova, summarise so far.")
    summarised = FACT in user_lines(call.llm.requests[-1])[0]
    read_requests()
    await call.aclose()

    def growth(samples):
        """The trimming makes a sawtooth, so means of halves are compared."""
        half = len(samples) // 2
        return statistics.mean(samples[half:]) - statistics.mean(samples[:half])

    per_1000 = 1000 / (0.4 * turns)
    return {
        "turns": turns,
        "fact_found_by_search": found,
        "fact_in_summary": summarised,
        "largest_request_tokens": largest,
        "summary_requests": summaries,
        "searched_reply_cpu_ms": round(question_ms),
        "python_blocks_per_1000_turns": round(growth(blocks) * per_1000),
        "resident_mb_per_1000_turns": round(growth(resident) * per_1000, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--context", type=int, default=8192)
    arguments = parser.parse_args()
    logging.getLogger("livekit.agents").setLevel(logging.ERROR)
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        print(json.dumps(runner.run(measure(arguments.turns, arguments.context))))


if __name__ == "__main__":
    main()
