"""Speaker-aware turn-taking: one `AgentSession` for everyone in a room.

    RoomListener -> TurnRouter -> Floor -> TurnDispatcher -> FloorSTT -> AgentSession

The router gathers utterances into turns, and has the floor decide on each. The floor queues the
requests, which are the turns to answer. The dispatcher gives them to the session one at a time.
"""
