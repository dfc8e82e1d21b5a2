from livekit_vibeasr import Speaker, Utterance


def said(name, text, start_s, end_s):
    return Utterance("", Speaker(name, name), text, start_s, end_s)
