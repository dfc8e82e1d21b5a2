"""What the assistant remembers of a meeting, and how much of that one request shows the LLM."""
