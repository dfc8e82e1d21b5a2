"""The final pass: a recorded meeting's audio in, its final transcript out.

`run` drives it. `vad_scan` finds the speech, and `plan` lays it out for a model. `align` and
`voices` give the offline model's words back to people, `transcript` takes them in place of the
live ones, and `echo_dedup` drops those that were read from an echo.
"""
