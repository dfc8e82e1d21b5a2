"""Everyone in a room: a recognition stream per track, on one clock."""
