"""The shape of a sentence, judged from its words, since punctuation may be missing."""

from typing import Literal

from . import english as en
from .words import Words, first_sentence, joined, last_sentence

Opening = Literal["question", "command", "remark", "predicate", "unknown"]
"""A predicate needs a subject before it: the "said so" of "Nova said so"."""

_LONGEST_PHRASE = 4
_LONGEST_CLAUSE = 40


def starts_with(words: Words, phrases: frozenset[str]) -> int:
    """Return the length in words of the longest phrase that opens `words`, or 0."""
    sizes = range(min(len(words), _LONGEST_PHRASE), 0, -1)
    return next((size for size in sizes if joined(words[:size]) in phrases), 0)


def ends_with(words: Words, phrases: frozenset[str]) -> int:
    sizes = range(min(len(words), _LONGEST_PHRASE), 0, -1)
    return next((size for size in sizes if joined(words[-size:]) in phrases), 0)


def contains(words: Words, phrases: frozenset[str]) -> bool:
    return any(starts_with(words[n : n + _LONGEST_PHRASE], phrases) for n in range(len(words)))


def after(words: Words, phrases: frozenset[str]) -> Words:
    while size := starts_with(words, phrases):
        words = words[size:]
    return words


def is_backchannel(words: Words) -> bool:
    """Whether the words only show attention, like "mm-hm" or "oh, okay"."""
    return len(words) <= 6 and not after(words, en.BACKCHANNELS)


def is_question(words: Words) -> bool:
    asked = any(word.mark == "?" for word in words)
    return asked or opening(after(words, en.LEAD_INS)) == "question"


def is_request(words: Words) -> bool:
    rest = after(words, en.LEAD_INS)
    wish = [word.head for word in rest[:2]] in (["i", "need"], ["i", "want"], ["i", "like"])
    polite = any(word.text == "please" for word in words)
    return wish or polite or is_question(words) or opening(rest) == "command"


def is_unfinished(words: Words) -> bool:
    """Recognisers put a full stop after anything, so the last word counts for more."""
    if not words:
        return False
    if words[-1].mark == "," or ends_with(words, en.NEVER_ENDING):
        return True
    if words[-1].mark == "?":
        return False
    sentence = last_sentence(words)
    # "What is it for" is whole, and "what is the weather for" is not.
    stranded = words[-1].text in en.PREPOSITIONS and any(
        word.head in en.QUESTION_WORDS for word in sentence
    )
    if stranded and any(word.text in en.SUBJECTS | en.POINTERS for word in sentence[-4:]):
        return False
    if words[-1].text in ("in", "on", "is", "are"):
        return not any(word.text in en.POINTERS | en.SUBJECTS for word in sentence[-3:]) and (
            not any(word.text in ("turn", "switch", "hold", "go", "come") for word in sentence)
        )
    return bool(ends_with(words, en.DANGLING)) or (
        opening(sentence[-1:]) == "command"
        and (words[-1].text in ("add", "set", "put", "tell", "give", "find", "remind"))
    )


def opening(words: Words, people: frozenset[str] = frozenset()) -> Opening:
    """Say what kind of clause starts here. `people` are words that name someone present."""
    words = first_sentence(words[:_LONGEST_CLAUSE])
    if not words:
        return "unknown"
    first = words[0]
    if first.head in en.QUESTION_WORDS:
        return "question"
    if first.head in en.AUXILIARIES:
        return "question" if _is_inverted(words, people) else "predicate"
    if first.text in en.PAST_OR_COMMAND and contains(words, en.LOOKING_BACK):
        return "predicate"
    if first.text == "please" or first.text in en.COMMANDS:
        return "command"
    if first.text in en.ADVERBS | {"and", "or"} and not starts_with(words, _NEVER_MIND):
        rest = opening(words[1:], people)
        past = len(words) > 1 and words[1].text in en.PAST_OR_COMMAND and first.text != "and"
        asks = rest in ("question", "command") or (rest == "remark" and first.text == "actually")
        return rest if asks and not past else "predicate"
    if first.head in _REMARKS or first.head in people or starts_with(words, en.LEAD_INS):
        return "remark"
    inflected = first.text.endswith(("ed", "s", "ly")) and not first.text.endswith(("ss", "eed"))
    return "predicate" if inflected or first.text in en.PAST_TENSES else "unknown"


_NEVER_MIND = frozenset({"never mind"})
_REMARKS = en.SUBJECTS | en.POINTERS | en.ARTICLES | en.FRAGMENTS | {"let"}
_NOT_VERBS = en.PREPOSITIONS | en.CONJUNCTIONS | en.ADVERBS | en.TIMES | {"wrong", "right", "too"}


def _is_inverted(words: Words, people: frozenset[str]) -> bool:
    """Tell "(Nova,) is the shop open" from "(Nova) is the best"."""
    verb, rest = words[0].head, [word.text for word in words[1:]]
    if verb in en.PLURAL_AUXILIARIES:
        return True
    if not rest or rest[:2] in (["there", "to"], ["there", "for"]):
        return False
    if rest[0] in en.SUBJECTS or rest[0] in people:
        return True
    if words[-1].mark == "?" and not any(word.mark for word in words[:-1]):
        return rest[0] in en.OBJECTS or rest[0] in en.TIMES or words[1].capitalised
    if rest[0] not in en.POINTERS | en.ARTICLES | en.TIMES:
        return False
    if verb in en.MODALS:
        return True
    if verb in ("is", "was"):
        return rest[0] not in ("a", "an") and not _names_a_role(rest[1:])
    main_verb = rest[1:2] if rest[0] in en.POINTERS else rest[2:3]
    return rest[0] not in ("a", "an") and bool(main_verb) and main_verb[0] not in _NOT_VERBS


def _names_a_role(phrase: list[str]) -> bool:
    """Tell "(is the) new bot we use" from "(is the) new app down"."""
    if phrase[:1] in (["best"], ["worst"], ["only"], ["reason"], ["name"]):
        return True
    for n, word in enumerate(phrase[:2]):
        follows = phrase[n + 1 : n + 2]
        if word in en.ROLES and (not follows or follows[0] in _AFTER_A_ROLE):
            return True
    return False


_AFTER_A_ROLE = _NOT_VERBS | en.SUBJECTS | en.QUESTION_WORDS | {"that", "here"}
