"""What a floor policy is given, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from ...core.transcript import Speaker

if TYPE_CHECKING:
    from livekit.agents.llm import LLM

Action = Literal["answer", "interrupt", "listen", "unsure", "ignore"]


@dataclass(frozen=True)
class Turn:
    """All that one person said before stopping, timed on the meeting clock.

    Attributes:
        typed: It came from the room's chat.
        replayed: Some of it waited out an outage of the model server.
    """

    speaker: Speaker
    text: str
    start_s: float
    end_s: float
    typed: bool = False
    replayed: bool = False


@dataclass(frozen=True)
class Decision:
    """What to do about a turn, and why.

    Attributes:
        action: "answer" waits for the floor. "interrupt" also stops the agent, if the turn was
            spoken over it. "listen" keeps the words as context. "unsure" is put to the policy's
            LLM, and without one is "listen". "ignore" keeps nothing.
    """

    action: Action
    reason: str

    def __post_init__(self) -> None:
        if self.action not in get_args(Action):
            raise ValueError(f"action must be one of {', '.join(get_args(Action))}")

    @property
    def answers(self) -> bool:
        return self.action in ("answer", "interrupt")


@dataclass(frozen=True)
class Ruling:
    """A turn, and what was decided about it."""

    turn: Turn
    decision: Decision


@dataclass(frozen=True)
class Scene:
    """The room at the moment of a decision.

    Attributes:
        people: The participants who are heard, and the voices so far on their microphones.
        answering: Whom the agent is answering now.
        answered_s: By `Speaker.id`, when each person's last answer ended. It is `now_s` for
            someone who is being answered or is waiting.
        recent: The latest turns, oldest first.
        agent_said: The agent's current or last reply.
    """

    now_s: float
    people: tuple[Speaker, ...] = ()
    answering: Speaker | None = None
    answered_s: Mapping[str, float] = field(default_factory=dict)
    recent: tuple[Ruling, ...] = ()
    agent_said: str = ""


class FloorPolicy(ABC):
    """Decides which turns the agent answers.

    Attributes:
        names: What people call the agent. The recogniser is told to expect them.
        llm: Asked about the turns that `decide` is unsure of.
        language: The code of the language that is mostly spoken, if it is known.
    """

    names: tuple[str, ...] = ()
    llm: "LLM[Any] | None" = None
    language: str | None = None

    @abstractmethod
    def decide(self, turn: Turn, scene: Scene) -> Decision:
        """Also called on turns that are still being spoken, so it must be quick and pure."""
