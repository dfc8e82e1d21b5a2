"""Who has the floor. Nothing here does I/O or reads a clock."""
