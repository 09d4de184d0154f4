"""Keeps users' text from acting on a terminal or a page."""


def printable(text: str) -> str:
    """Events can put anything in a name, even terminal escapes, or marks that reorder text."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
