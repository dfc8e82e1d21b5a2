"""The meeting folder, whose format docs/meeting-format.md fixes."""
