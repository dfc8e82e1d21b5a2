"""Scores a model server on labelled audio. Only `scoring` and `report` need the `eval` extra."""
