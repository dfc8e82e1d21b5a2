"""Plays real-time streams against a model server, to find its delay and its capacity."""
