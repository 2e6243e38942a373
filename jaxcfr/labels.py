"""Users' names as harmless text."""


def printable(text: str) -> str:
    """Spell out line breaks and anything else that could steer a terminal or spoil an SVG file."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def inert(text: str) -> str:
    """Keep a spreadsheet from reading a name as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@", "'")) else text
