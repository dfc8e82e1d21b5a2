"""The floor: whom the agent is answering, who waits, and the rules that hold for every policy."""

import math
from collections import deque
from dataclasses import dataclass, replace

from ...core.endpointing import MAX_TURN_CHARS, may_resume
from ...core.languages import is_backchannel
from ...core.transcript import Speaker
from .echo import EchoGuard
from .policy import Decision, FloorPolicy, Ruling, Scene, Turn

MAX_WAIT_S = 15.0
"""How long a request waits for one that began earlier and is still being spoken."""

_STUCK_S = 10.0
"""After this long at one reply, the agent can be interrupted though silent: a tool may hang."""

_EARLY_ANSWER_S = 0.5
"""A "yes" this close to the end of a reply answers it, and an earlier one only shows attention."""


@dataclass(frozen=True)
class AgentStatus:
    """What the agent is doing.

    Attributes:
        answering: Whose request it is working on or speaking about.
        working: It is thinking, running a tool or speaking, if only to greet the room.
        audible: Its speech is played as sound, and so can come back as echo.
        text: Its current or last reply.
    """

    answering: Speaker | None = None
    working: bool = False
    speaking: bool = False
    audible: bool = False
    interruptible: bool = True
    text: str = ""


class Floor:
    """Decides on turns, and queues the requests: the turns that are to be answered.

    Only the methods named for an event, such as `turn_decided`, change its state. The queue is
    in the order of answering, and holds one request for each person.
    """

    def __init__(self, policy: FloorPolicy) -> None:
        self.policy = policy
        self._echo = EchoGuard(policy.names, policy.language)
        self._replying = True
        self._waiting: list[Turn] = []
        self._people: dict[str, Speaker] = {}
        self._answered_s: dict[str, float] = {}
        self._recent: deque[Ruling] = deque(maxlen=20)
        self._agent = AgentStatus()
        self._speaking_since_s = self._working_since_s = math.inf
        self._quiet_since_s = -math.inf

    @property
    def replying(self) -> bool:
        return self._replying

    @property
    def answering(self) -> Speaker | None:
        return self._agent.answering

    @property
    def waiting(self) -> tuple[Turn, ...]:
        return tuple(self._waiting)

    def scene(self, now_s: float) -> Scene:
        served = [self.answering, *(turn.speaker for turn in self._waiting)]
        answered_s = self._answered_s | {person.id: now_s for person in served if person}
        people, recent = tuple(self._people.values()), tuple(self._recent)
        return Scene(now_s, people, self.answering, answered_s, recent, self._agent.text)

    def consider(self, turn: Turn, now_s: float, verdict: Decision | None = None) -> Decision:
        """Return the decision on a turn. An LLM's `verdict` stands in for the policy's."""
        if overruled := self._overrule(turn):
            return overruled
        decision = verdict or self.policy.decide(turn, self.scene(now_s))
        if not isinstance(decision, Decision):
            raise TypeError(f"{type(self.policy).__name__}.decide must return a Decision")
        earlier = self._waiting_from(turn.speaker)
        if decision.action == "unsure" and earlier and may_resume(earlier.end_s, turn.start_s):
            decision = Decision("answer", "the rest of a request")
        if not decision.answers:
            return decision
        holds_floor = self.answering is not None and self.answering.id == turn.speaker.id
        # Someone who began before the agent did is not talking over it, and so waits.
        over_agent = turn.start_s >= self._speaking_since_s
        overdue = turn.start_s > self._working_since_s + _STUCK_S
        interrupts = holds_floor or (decision.action == "interrupt" and (over_agent or overdue))
        return replace(
            decision, action="interrupt" if interrupts and self._agent.interruptible else "answer"
        )

    def next_request(self, being_spoken: list[Turn], now_s: float) -> Turn | None:
        """Return the request to answer now, given those that are still being spoken."""
        for place, request in enumerate(self._waiting):
            if any(turn.speaker.id == request.speaker.id for turn in being_spoken):
                continue
            behind = place or any(turn.start_s < request.start_s for turn in being_spoken)
            if not behind or now_s >= request.end_s + MAX_WAIT_S:
                return request
        return None

    def deadlines(self) -> list[float]:
        """Return the times at which a request stops waiting for those before it."""
        return [request.end_s + MAX_WAIT_S for request in self._waiting]

    def speaker_joined(self, speaker: Speaker) -> None:
        self._people[speaker.id] = speaker

    def participant_left(self, identity: str) -> list[Turn]:
        """Forget everyone on that microphone, and return their requests, now unanswered."""
        for key in [key for key, person in self._people.items() if person.identity == identity]:
            del self._people[key]
            self._answered_s.pop(key, None)
        dropped = [turn for turn in self._waiting if turn.speaker.identity == identity]
        self._waiting = [turn for turn in self._waiting if turn not in dropped]
        return dropped

    def replying_switched(self, enabled: bool) -> list[Turn]:
        """While off, every turn is context. Return the requests that now go unanswered."""
        self._replying = enabled
        dropped, self._waiting = ([], self._waiting) if enabled else (self._waiting, [])
        return dropped

    def turn_decided(self, turn: Turn, decision: Decision) -> None:
        if decision.action == "ignore":
            return
        if turn.speaker.identity in self._people:
            self._people.setdefault(turn.speaker.id, turn.speaker)
        self._recent.append(Ruling(turn, decision))
        if not decision.answers:
            return
        if earlier := self._waiting_from(turn.speaker):
            self._waiting.remove(earlier)
            turn = _joined(earlier, turn)
        later = (n for n, other in enumerate(self._waiting) if other.start_s > turn.start_s)
        place = 0 if decision.action == "interrupt" else next(later, len(self._waiting))
        self._waiting.insert(place, turn)

    def answer_began(self, request: Turn) -> None:
        self._waiting.remove(request)
        self._agent = replace(self._agent, answering=request.speaker)

    def answer_recalled(self, request: Turn) -> bool:
        """Put a request back at the head of the queue. Return False if it is no longer wanted."""
        if not self._replying or request.speaker.identity not in self._people:
            return False
        if rest := self._waiting_from(request.speaker):
            self._waiting.remove(rest)
        self._waiting.insert(0, _joined(request, rest) if rest else request)
        return True

    def agent_changed(self, status: AgentStatus, at_s: float) -> None:
        answered, self._agent = self.answering, status
        if answered != status.answering:
            self._agent_fell_silent(at_s)
            if answered and answered.identity in self._people:
                self._answered_s[answered.id] = at_s
        self._working_since_s = min(self._working_since_s, at_s) if status.working else math.inf
        if status.speaking:
            self._speaking_since_s = min(self._speaking_since_s, at_s)
            if status.audible:
                self._echo.agent_spoke(status.text, at_s)
        else:
            self._agent_fell_silent(at_s)

    def _agent_fell_silent(self, at_s: float) -> None:
        if self._speaking_since_s < math.inf:
            self._speaking_since_s, self._quiet_since_s = math.inf, at_s
        self._echo.agent_fell_silent(at_s)

    def _waiting_from(self, speaker: Speaker) -> Turn | None:
        return next((turn for turn in self._waiting if turn.speaker.id == speaker.id), None)

    def _overrule(self, turn: Turn) -> Decision | None:
        """Apply the rules that come before any policy."""
        earlier = self._waiting_from(turn.speaker)
        if turn.typed and len(turn.text) > MAX_TURN_CHARS:
            return Decision("ignore", f"longer than {MAX_TURN_CHARS} characters")
        if self._echo.is_echo(turn):
            return Decision("ignore", "the agent's own echo")
        if turn.replayed:
            return Decision("listen", "replayed after an outage")
        if turn.speaker.identity not in self._people:
            return Decision("listen", "the speaker has left")
        if not self._replying:
            return Decision("listen", "replying is off")
        if earlier and len(earlier.text) > MAX_TURN_CHARS:
            return Decision("listen", "the speaker's waiting request is full")
        busy = self.answering or earlier or self._agent.speaking
        during_reply = busy or turn.end_s < self._quiet_since_s - _EARLY_ANSWER_S
        if during_reply and not turn.typed and is_backchannel(turn.text):
            return Decision("listen", "a backchannel")
        return None


def _joined(first: Turn, rest: Turn) -> Turn:
    text, typed = f"{first.text} {rest.text}", first.typed and rest.typed
    return replace(rest, text=text, start_s=first.start_s, typed=typed)
