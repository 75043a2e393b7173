"""How a row holds a pair of texts."""

# A pair is one text with this between its halves. Reading a text takes it out.
PAIR_SEPARATOR = "\x1f"
