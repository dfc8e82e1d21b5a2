"""The model server: one engine, shared by many streams over WebSocket."""

from .app import Server

__all__ = ["Server"]
