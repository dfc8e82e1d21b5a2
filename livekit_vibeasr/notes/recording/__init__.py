"""Fills a meeting folder while the meeting runs."""
