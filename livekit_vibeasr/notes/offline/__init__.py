"""The offline pass: a recorded meeting's audio in, its final transcript out."""
