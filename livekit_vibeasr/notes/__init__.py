"""The note-taker.

`recording` fills a meeting folder, whose files `store` reads and writes. `final_pass` transcribes
its audio again, and `minutes` writes up the result. `taker` and `finisher` run these in order.
"""
