"""Speaker-aware turn-taking: pure floor policies, and their binding to an AgentSession."""
