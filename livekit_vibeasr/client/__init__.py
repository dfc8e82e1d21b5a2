"""The model server's client. Its front door is `transcriber`, and it never loads a model."""
