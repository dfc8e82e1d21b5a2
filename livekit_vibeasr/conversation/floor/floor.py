"""The floor: whom the agent is answering, who waits, and the rules that hold for every policy."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from ...core.transcript import Speaker
from ..language.sentences import is_backchannel
from ..language.words import split
from .echo import EchoGuard
from .policy import Decision, FloorPolicy, Ruling, Scene, Turn
from .turns import MAX_CHARS

MAX_WAIT_S = 15.0
"""How long a request waits for one that began earlier and is still being spoken."""

_PATIENCE_S = 10.0
"""After this long at one reply, the agent can be interrupted though silent: a tool may hang."""

_EAGER_S = 0.5
"""A "yes" this close to the end of a reply answers it, and an earlier one only shows attention."""


class Floor:
    """`consider` changes nothing; `record` acts on a decision.

    Attributes:
        replying: False makes every turn context.
        waiting: The requests not yet answered, in the order they will be; one for each person.
        interruptible: Whether the agent may be stopped just now.
        answering: Whose request the agent is working on or speaking about.
    """

    def __init__(self, policy: FloorPolicy) -> None:
        self.policy = policy
        self.echo = EchoGuard(policy.names)
        self.replying = True
        self.interruptible = True
        self.waiting: list[Turn] = []
        self.answering: Speaker | None = None
        self.agent_said = ""
        self._people: dict[str, Speaker] = {}
        self._answered_s: dict[str, float] = {}
        self._recent: deque[Ruling] = deque(maxlen=20)
        self._speaking_since_s: float | None = None
        self._working_since_s = float("inf")
        self._quiet_since_s = float("-inf")

    def join(self, people: Iterable[Speaker]) -> None:
        self._people.update({person.id: person for person in people})

    def leave(self, identity: str) -> list[Turn]:
        """Forget a participant, and return the requests that now go unanswered."""
        for key in [key for key, person in self._people.items() if person.identity == identity]:
            del self._people[key]
            self._answered_s.pop(key, None)
        dropped = [turn for turn in self.waiting if turn.speaker.identity == identity]
        self.waiting = [turn for turn in self.waiting if turn not in dropped]
        return dropped

    def scene(self, now_s: float) -> Scene:
        served = [self.answering, *(turn.speaker for turn in self.waiting)]
        answered_s = self._answered_s | {person.id: now_s for person in served if person}
        people, recent = tuple(self._people.values()), tuple(self._recent)
        return Scene(now_s, people, self.answering, answered_s, recent, self.agent_said)

    def consider(self, turn: Turn, now_s: float, verdict: Decision | None = None) -> Decision:
        """Decide on a turn. A `verdict` stands in for the policy's."""
        if overruled := self._overrule(turn):
            return overruled
        decision = verdict or self.policy.decide(turn, self.scene(now_s))
        if not isinstance(decision, Decision):
            raise TypeError(f"{type(self.policy).__name__}.decide must return a Decision")
        if not decision.answers:
            return decision
        holds_floor = self.answering is not None and self.answering.id == turn.speaker.id
        # Someone who began before the agent did is not talking over it, and so waits.
        over_agent = self._speaking_since_s is not None and turn.start_s >= self._speaking_since_s
        overdue = turn.start_s > self._working_since_s + _PATIENCE_S
        interrupts = holds_floor or (decision.action == "interrupt" and (over_agent or overdue))
        return replace(
            decision, action="interrupt" if interrupts and self.interruptible else "answer"
        )

    def record(self, turn: Turn, decision: Decision) -> None:
        if decision.action == "ignore":
            return
        if turn.speaker.identity in self._people:
            self._people.setdefault(turn.speaker.id, turn.speaker)
        self._recent.append(Ruling(turn, decision))
        if not decision.answers:
            return
        if earlier := self._waiting_from(turn.speaker):
            self.waiting.remove(earlier)
            text, typed = f"{earlier.text} {turn.text}", earlier.typed and turn.typed
            turn = replace(turn, text=text, start_s=earlier.start_s, typed=typed)
        later = (n for n, other in enumerate(self.waiting) if other.start_s > turn.start_s)
        place = 0 if decision.action == "interrupt" else next(later, len(self.waiting))
        self.waiting.insert(place, turn)

    def next_request(self, unfinished: list[Turn], now_s: float) -> Turn | None:
        """Return the request to answer now, given those that are still being spoken."""
        for place, request in enumerate(self.waiting):
            if any(turn.speaker.id == request.speaker.id for turn in unfinished):
                continue
            behind = place or any(turn.start_s < request.start_s for turn in unfinished)
            if not behind or now_s >= request.end_s + MAX_WAIT_S:
                return request
        return None

    def begin_answer(self, request: Turn) -> None:
        self.waiting.remove(request)
        self.answering = request.speaker

    def agent_works(self, working: bool, at_s: float) -> None:
        self._working_since_s = min(self._working_since_s, at_s) if working else float("inf")

    def agent_speaks(self, at_s: float) -> None:
        if self._speaking_since_s is None:
            self._speaking_since_s = at_s

    def agent_falls_silent(self, at_s: float) -> None:
        if self._speaking_since_s is not None:
            self._speaking_since_s, self._quiet_since_s = None, at_s
        self.echo.silent(at_s)

    def agent_finished(self, at_s: float) -> None:
        self.agent_falls_silent(at_s)
        if self.answering and self.answering.identity in self._people:
            self._answered_s[self.answering.id] = at_s
        self.answering = None

    def _waiting_from(self, speaker: Speaker) -> Turn | None:
        return next((turn for turn in self.waiting if turn.speaker.id == speaker.id), None)

    def _overrule(self, turn: Turn) -> Decision | None:
        earlier = self._waiting_from(turn.speaker)
        if turn.typed and len(turn.text) > MAX_CHARS:
            return Decision("ignore", f"longer than {MAX_CHARS} characters")
        if self.echo.is_echo(turn):
            return Decision("ignore", "the agent's own echo")
        if turn.replayed:
            return Decision("listen", "replayed after an outage")
        if turn.speaker.identity not in self._people:
            return Decision("listen", "the speaker has left")
        if not self.replying:
            return Decision("listen", "replying is off")
        if earlier and len(earlier.text) > MAX_CHARS:
            return Decision("listen", "the speaker's waiting request is full")
        busy = self.answering or earlier or self._speaking_since_s is not None
        during_reply = busy or turn.end_s < self._quiet_since_s - _EAGER_S
        if during_reply and not turn.typed and is_backchannel(split(turn.text)):
            return Decision("listen", "a backchannel")
        return None
