"""The policies that come with the package."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ...core.languages import is_acknowledgement, is_backchannel, plain_words
from ...core.transcript import Speaker
from ..language import only_calls
from ..language.mentions import uses
from ..language.wording import Wording
from .policy import Decision, FloorPolicy, Ruling, Scene, Turn

if TYPE_CHECKING:
    from livekit.agents.llm import LLM

_LANGUAGE_CODE = re.compile(r"[a-zA-Z]{2,3}([-_]\w+)*")
_FULL_NAME_UNSPACED = re.compile("[\u3400-\u9fff가-힣]{3,5}")


class OpenFloor(FloorPolicy):
    """Answers everyone, in order. Given the agent's names, calling it by one interrupts it."""

    def __init__(self, *names: str) -> None:
        self.names = _checked(names)

    def decide(self, turn: Turn, scene: Scene) -> Decision:
        if "called" in uses(
            Wording.of(turn.text, self.names), self.names, _names_around(turn, scene)
        ):
            return Decision("interrupt", "called by name")
        return Decision("answer" if scene.answering else "interrupt", "the floor is open")


class Host(FloorPolicy):
    """Answers one participant, and listens to the rest."""

    def __init__(self, identity: str) -> None:
        if not isinstance(identity, str) or not identity:
            raise ValueError("Host needs the identity of a participant")
        self.identity = identity

    def decide(self, turn: Turn, scene: Scene) -> Decision:
        if turn.speaker.identity == self.identity:
            return Decision("interrupt", "the host")
        return Decision("listen", "not the host")


class Addressed(FloorPolicy):
    """Answers someone who is alone with the agent, calls it by name, or follows up.

    Args:
        name: What people call the agent.
        aliases: Other names, and spellings that sound too different to be matched.
        follow_up_s: How long after an answer its person may go on without the name.
        llm: Asked about unclear turns. Without it they get no answer.
        language: The code of the language that is mostly spoken, such as "de". It decides for
            turns too short to show their own. Calls in other languages are still heard.
    """

    def __init__(
        self,
        name: str,
        *aliases: str,
        follow_up_s: float = 10.0,
        llm: "LLM[Any] | None" = None,
        language: str | None = None,
    ) -> None:
        if not follow_up_s >= 0:
            raise ValueError("follow_up_s must be 0 or more seconds")
        if language is not None and not _LANGUAGE_CODE.fullmatch(language):
            raise ValueError('language must be a code, such as "de" or "pt-BR"')
        self.names = _checked((name, *aliases))
        self.follow_up_s = follow_up_s
        self.llm = llm
        self.language = language

    def decide(self, turn: Turn, scene: Scene) -> Decision:
        if turn.speaker.voice is None and all(p.id == turn.speaker.id for p in scene.people):
            return Decision("interrupt", "alone with the agent")
        said = self._read(turn)
        named = uses(said, self.names, _names_around(turn, scene))
        if "called" in named:
            if self._answers_a_who_question(turn, scene):
                return Decision("unsure", "the name may answer someone's question")
            return Decision("interrupt", "called by name")
        if "mentioned" in named:
            return Decision("listen", "spoken about the agent")
        follow_up = self._follow_up(said, turn, scene)
        if named and not (follow_up and follow_up.answers):
            return Decision("unsure", "the name may have been called")
        return follow_up or Decision("listen", "not spoken to the agent")

    def _follow_up(self, said: Wording, turn: Turn, scene: Scene) -> Decision | None:
        answered_s = scene.answered_s.get(turn.speaker.id)
        if answered_s is None or turn.start_s - answered_s > self.follow_up_s:
            return None
        around = _names_around(turn, scene)
        others = uses(said, around, self.names)
        # "Who should do it?" "Ben."
        gives_a_name = _agent_asked(scene) and only_calls(turn.text, around)
        if ("called" in others or _calls_a_group(said)) and not gives_a_name:
            return Decision("listen", "spoken to someone else")
        if ("unclear" in others and not said.is_request()) or _may_be_a_nickname(said, around):
            return Decision("unsure", "may be spoken to someone else")
        is_served = scene.answering is not None and scene.answering.id == turn.speaker.id
        if is_served and _tells_to_stop(said):
            return Decision("answer", "told to stop")
        # What the others say among themselves during an answer takes nothing from its person.
        since = [
            ruling
            for ruling in _since_request(turn.speaker, scene)
            if ruling.turn.end_s > answered_s or self._draws_away(turn.speaker, ruling)
        ]
        if any(ruling.turn.speaker.id == turn.speaker.id for ruling in since):
            return Decision("unsure", "has turned to someone else since the answer")
        asked = _agent_asked(scene) and not since
        # Thanks need no answer once a reply is over. During one, they cut it short.
        needs_none = is_backchannel if is_served else is_acknowledgement
        if needs_none(turn.text) and not asked:
            if since or not said.table.consent.within(said.words):
                return Decision("listen", "an acknowledgement")
        elif said.table.asides.within(said.words) or (_is_a_remark(said) and not asked):
            return Decision("unsure", "may be spoken to the room")
        if since:
            return Decision("unsure", "may be a reply to someone else")
        if not (asked or said.is_request() or _settles(said)) and self._talks_on(turn, scene):
            return Decision("unsure", "talks on, and asks for nothing")
        return Decision("answer", "a follow-up")

    def _draws_away(self, speaker: Speaker, ruling: Ruling) -> bool:
        if ruling.turn.speaker.id == speaker.id:
            return ruling.decision.action == "listen"
        return "called" in uses(self._read(ruling.turn), _names_of(speaker), self.names)

    def _talks_on(self, turn: Turn, scene: Scene) -> bool:
        """Whether a statement follows another. Each answer would reopen the time to follow up."""
        earlier = [each.turn for each in scene.recent if each.turn.speaker.id == turn.speaker.id]
        last = self._read(earlier[-1]) if earlier else None
        return bool(last and not last.is_request() and "called" not in uses(last, self.names))

    def _read(self, turn: Turn) -> Wording:
        return Wording.of(turn.text, self.names, self.language)

    def _answers_a_who_question(self, turn: Turn, scene: Scene) -> bool:
        """As in "Who takes the notes?" "Nova."."""
        if not scene.recent or not only_calls(turn.text, self.names):
            return False
        last, said = scene.recent[-1], self._read(turn)
        question = self._read(last.turn)
        bare = said.mark != "?" and not said.table.hails.at_start(said.words)
        asked = question.table.who.within(question.words) and not last.decision.answers
        return bare and asked and turn.start_s - last.turn.end_s < 3.0


def _checked(names: Iterable[str]) -> tuple[str, ...]:
    names = tuple(names)
    if not all(isinstance(name, str) and plain_words(name) for name in names):
        raise ValueError('each of the agent\'s names must be a word or a few, such as "Nova"')
    return names


def _names_of(person: Speaker) -> list[str]:
    """Someone shown as "Dr. Ben Okafor" is called Ben or Okafor, and "田中太郎" 田中 or 太郎."""
    name = person.name[:80]
    parts = [part for part in name.split()[:4] if len(part.strip(".")) > 2 or not part.isascii()]
    if _FULL_NAME_UNSPACED.fullmatch(name):
        parts += [name[:2], name[-2:]]
    return list({name, *parts})


def _names_around(turn: Turn, scene: Scene) -> list[str]:
    return [name for p in scene.people if p.id != turn.speaker.id for name in _names_of(p)]


def _since_request(speaker: Speaker, scene: Scene) -> list[Ruling]:
    """Return the turns of substance since the speaker's last request."""
    since: list[Ruling] = []
    for ruling in reversed(scene.recent):
        if ruling.turn.speaker.id == speaker.id and ruling.decision.answers:
            break
        if not is_acknowledgement(ruling.turn.text):
            since.insert(0, ruling)
    return since


def _agent_asked(scene: Scene) -> bool:
    return scene.agent_said.rstrip().endswith(("?", "？"))


def _tells_to_stop(said: Wording) -> bool:
    """As in "okay, stop". Some stop words, such as "wait", are lead-ins too."""
    num_leading = len(said) - len(said.after(said.table.lead_ins))
    return any(said.table.stops.at_start(said[n : n + 8].words) for n in range(num_leading + 1))


def _calls_a_group(said: Wording) -> bool:
    """As in "right, everyone, let's go" or "王经理，你看呢", but not "yes, to everyone"."""
    clauses = said.split(",.?")
    for clause in clauses if len(clauses) > 1 else ():
        words = clause.after(said.table.lead_ins).words
        size = said.table.groups.at_end(words)
        is_object = clause.opens_request() or said.table.before_mention.at_end(words[:-size])
        if size and len(words) <= size + 3 and not is_object:
            return True
    return False


def _may_be_a_nickname(said: Wording, names: list[str]) -> bool:
    """As in "Mike, can you?" when a Michael is present."""
    first = said[:1]
    unknown = first.mark == "," and first.words[0] not in said.table.common.words
    alike = unknown and any(name.casefold()[:1] == first.words[0][:1] for name in names)
    return alike and (said[1:].opens_request() or said.mark == "?")


def _corrects(said: Wording) -> bool:
    table, rest = said.table, said.after(said.table.acknowledgements)
    return table.choosing.within(said.words) or table.denials.at_start(rest.words) > 0


def _settles(said: Wording) -> bool:
    """As in "yes" or "no, Tuesday"."""
    return _corrects(said) or said.table.consent.at_start(said.words) > 0


def _is_a_remark(said: Wording) -> bool:
    """As in "okay, I'll call them", but not "I'll take the first" or "no, it's on Friday"."""
    table, words = said.table, said.words
    rest = said.after(table.acknowledgements)
    tells = any(clause.opens_request() for clause in said.split(",.?"))
    if not rest or rest.is_request() or tells or _corrects(said):
        return False
    opening = said.after(table.hesitations)
    satisfied = len(rest) < len(opening) and not table.consent.at_start(opening.words)
    goes_on = table.continuations.at_start(words) or table.continuations.at_start(rest.words)
    return table.conclusions.within(words) or (satisfied and not goes_on)
