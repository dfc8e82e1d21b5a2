"""Types and rules shared by both sides. No I/O, LiveKit or torch."""
