"""Tells wording that can serve as evidence from filler."""

import re
from collections.abc import Sequence

from ...core.text import UNSPACED

_UNSPACED = re.compile(f"[{UNSPACED}]")

_FILLERS = frozenset(
    """a about all also am an and are as at be but by can could did do does for from good got great
    had has have he her here him his hmm how i i'd i'll i'm i've if in is it it's its just know let
    let's like me mean mhm mm my no not of oh ok okay on or our really right she should so sounds
    sure thank thanks that that's the their them then there there's they think this to uh um us
    very was we we'll we're well were what when which who will with would yeah yep yes you you're
    your 的 了 是 我 你 他 她 它 们 这 那 个 就 也 都 和 吧 吗 呢 啊 嗯 哦 呃 好 对 行 可 以 然 后
    觉 得 有 在 不 没 么 什 样 谢""".split()
)

HESITATIONS = frozenset("ah eh er erm hm hmm mm oh uh um 呃 啊".split())
_BACKCHANNELS = HESITATIONS | frozenset(
    "alright and but huh kay mhm ok okay right so sure well yeah yep yes yup 嗯 哦 好 对".split()
)


def is_backchannel(phrase: Sequence[str]) -> bool:
    """Such as "Mm-hmm" and "Yeah, okay". A "no" is not one."""
    return _BACKCHANNELS.issuperset(phrase)


def content_of(phrase: Sequence[str]) -> set[str]:
    return set(phrase) - _FILLERS


def has_content(phrase: Sequence[str]) -> bool:
    return bool(content_of(phrase))


def is_evidence(phrase: Sequence[str]) -> bool:
    """Three words, or four characters of Chinese, that are not all filler."""
    length = sum(0.75 if _UNSPACED.match(key) else 1 for key in phrase)
    return length >= 3 and has_content(phrase)
