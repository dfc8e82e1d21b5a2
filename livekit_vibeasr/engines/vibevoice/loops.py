"""Finds repetition loops in one chunk's tokens.

People repeat themselves too, but only as fast as they can speak. A chunk of lively conversation
has about 18 tokens, so a repetition counts as a loop only once it is far longer than that.
"""

from collections.abc import Sequence

LOOP_TOKENS = 48
MIN_REPEATS = 3


def loop_period(tokens: Sequence[int]) -> int | None:
    """Return the length of the phrase that the tokens end by looping on, if they do."""
    if len(tokens) < LOOP_TOKENS:
        return None
    for period in range(1, len(tokens) // MIN_REPEATS + 1):
        run = tokens[-max(LOOP_TOKENS, MIN_REPEATS * period) :]
        if run[period:] == run[:-period]:
            return period
    return None


def cut_loop(tokens: tuple[int, ...], max_tokens: int) -> tuple[int, ...]:
    """Keep a loop's phrase once. Of output that ran to the cap in another way, keep the start."""
    period = loop_period(tokens)
    if period is None:
        return tokens[:LOOP_TOKENS] if len(tokens) >= max_tokens else tokens
    end = len(tokens)
    while end > period and tokens[end - 1] == tokens[end - 1 - period]:
        end -= 1
    return tokens[:end]
