"""The policies that come with the package."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ...core.transcript import Speaker
from ..language import english as en
from ..language import sentences
from ..language.mentions import uses
from ..language.words import Words, split
from .policy import Decision, FloorPolicy, Ruling, Scene, Turn

if TYPE_CHECKING:
    from livekit.agents.llm import LLM

_HALTS = en.STOPS - {"no"}


class OpenFloor(FloorPolicy):
    """Answers everyone, in order. Given the agent's names, calling it by one interrupts it."""

    def __init__(self, *names: str) -> None:
        self.names = _checked(names)

    def decide(self, turn: Turn, scene: Scene) -> Decision:
        if "called" in uses(split(turn.text), self.names, _names_around(turn, scene)):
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
    """

    def __init__(
        self, name: str, *aliases: str, follow_up_s: float = 10.0, llm: "LLM[Any] | None" = None
    ) -> None:
        if not follow_up_s >= 0:
            raise ValueError("follow_up_s must be 0 or more seconds")
        self.names = _checked((name, *aliases))
        self.follow_up_s = follow_up_s
        self.llm = llm

    def decide(self, turn: Turn, scene: Scene) -> Decision:
        if turn.speaker.voice is None and all(p.id == turn.speaker.id for p in scene.people):
            return Decision("interrupt", "alone with the agent")
        words = split(turn.text)
        named = uses(words, self.names, _names_around(turn, scene))
        if "called" in named:
            if _answers_a_who_question(words, turn, scene):
                return Decision("unsure", "the name may answer someone's question")
            return Decision("interrupt", "called by name")
        if "mentioned" in named:
            return Decision("listen", "spoken about the agent")
        follow_up = self._follow_up(words, turn, scene)
        if named and not (follow_up and follow_up.answers):
            return Decision("unsure", "the name may have been called")
        return follow_up or Decision("listen", "not spoken to the agent")

    def _follow_up(self, words: Words, turn: Turn, scene: Scene) -> Decision | None:
        answered_s = scene.answered_s.get(turn.speaker.id)
        if answered_s is None or turn.start_s - answered_s > self.follow_up_s:
            return None
        others = uses(words, [*_names_around(turn, scene), *en.GROUPS], self.names)
        # "Who should do it?" "Ben."
        if "called" in others and not (len(words) == 1 and _agent_asked(scene)):
            return Decision("listen", "spoken to someone else")
        if "unclear" in others and not sentences.is_request(words):
            return Decision("unsure", "may be spoken to someone else")
        since = _since_request(turn.speaker, scene)
        if scene.answering and scene.answering.id == turn.speaker.id:
            if sentences.starts_with(sentences.after(words, en.LEAD_INS - _HALTS), _HALTS):
                return Decision("answer", "told to stop")
            # Talk among the others takes nothing from the person being answered.
            since = [ruling for ruling in since if self._draws_away(turn.speaker, ruling)]
        if any(ruling.turn.speaker.id == turn.speaker.id for ruling in since):
            return Decision("unsure", "has turned to someone else since the answer")
        asked = _agent_asked(scene) and not since
        if sentences.is_backchannel(words) and not asked:
            if since or not sentences.contains(words, en.CONSENT):
                return Decision("listen", "an acknowledgement")
        elif _is_for_the_room(words) or (_draws_a_conclusion(words) and not asked):
            return Decision("unsure", "may be spoken to the room")
        if since and not self._resumes(words, turn, since):
            return Decision("unsure", "may be a reply to someone else")
        return Decision("answer", "a follow-up")

    def _draws_away(self, speaker: Speaker, ruling: Ruling) -> bool:
        if ruling.turn.speaker.id == speaker.id:
            return ruling.decision.action == "listen"
        return "called" in uses(split(ruling.turn.text), _names_of(speaker), self.names)

    def _resumes(self, words: Words, turn: Turn, since: list[Ruling]) -> bool:
        """Whether a turn goes back to the agent, though others have spoken in between."""
        if any(self._draws_away(turn.speaker, ruling) for ruling in since):
            return False
        asked = sentences.is_question(split(since[-1].turn.text))
        if asked or any(ruling.decision.answers for ruling in since):
            rest = sentences.after(words, en.LEAD_INS - en.CONTINUATIONS)
            return sentences.is_request(words) and bool(
                sentences.starts_with(rest, en.CONTINUATIONS)
            )
        return sentences.is_request(words)


def _checked(names: Iterable[str]) -> tuple[str, ...]:
    names = tuple(names)
    if not all(isinstance(name, str) and split(name) for name in names):
        raise ValueError('each of the agent\'s names must be a word or a few, such as "Nova"')
    return names


def _names_of(person: Speaker) -> list[str]:
    """Someone shown as "Dr. Ben Okafor" is called Ben, or Okafor."""
    parts = [word.text for word in split(person.name[:80])[:4]]
    return list({" ".join(parts), *(part for part in parts if len(part) > 2)})


def _names_around(turn: Turn, scene: Scene) -> list[str]:
    return [name for p in scene.people if p.id != turn.speaker.id for name in _names_of(p)]


def _since_request(speaker: Speaker, scene: Scene) -> list[Ruling]:
    """Return the turns of substance since the speaker's last request."""
    since: list[Ruling] = []
    for ruling in reversed(scene.recent):
        if ruling.turn.speaker.id == speaker.id and ruling.decision.answers:
            break
        if not sentences.is_backchannel(split(ruling.turn.text)):
            since.insert(0, ruling)
    return since


def _agent_asked(scene: Scene) -> bool:
    return scene.agent_said.rstrip().endswith(("?", "？"))


def _is_for_the_room(words: Words) -> bool:
    """As in "does anyone mind?" or "see, it says Friday"."""
    rest = sentences.after(words, en.LEAD_INS | en.BACKCHANNELS | {"see"})
    verb = sentences.after(rest[1:], en.ADVERBS)
    reports = bool(verb) and rest[0].text in ("it", "she", "he") and verb[0].text in en.REPORTING
    return reports or sentences.contains(words, en.TO_THE_ROOM)


def _draws_a_conclusion(words: Words) -> bool:
    """As in "okay, I'll call them", but not "I'll take the first"."""
    rest = sentences.after(words, en.LEAD_INS | en.BACKCHANNELS)
    size = sentences.starts_with(rest, en.CONCLUSIONS)
    chooses = sentences.starts_with(rest[size:], en.CHOOSING)
    return bool(size) and not chooses and not sentences.is_request(words)


def _answers_a_who_question(words: Words, turn: Turn, scene: Scene) -> bool:
    """As in "Who takes the notes?" "Nova."."""
    if len(words) > 1 or words[0].mark == "?" or not scene.recent:
        return False
    last = scene.recent[-1]
    asked = sentences.contains(split(last.turn.text), frozenset({"who", "who's", "called", "name"}))
    return asked and not last.decision.answers and turn.start_s - last.turn.end_s < 3.0
