"""Keeps exactly one bot in every room that should have one.

`rooms` reads and writes what LiveKit knows of a room. In each worker, `server` runs a `reconciler`
that dispatches a bot where one is missing. In each job, `bot` leaves a room that has one already.
"""
