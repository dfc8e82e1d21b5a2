"""What the words of a turn show: who is called, and whether the sentence is over."""
