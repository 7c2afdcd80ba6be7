"""Escapes text for LaTeX."""

import unicodedata

_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # A row that starts with one of these would be read as an argument of the \\ before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "“": "``",
    "”": "''",
    "…": r"\ldots{}",
    "\N{TILDE OPERATOR}": r"$\sim$",
    "\N{MINUS SIGN}": "$-$",
}
_GREEK_COMMANDS = {
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
    *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi"),
    *("omega", "Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"),
}


def escape_latex(text: str) -> str:
    """Make `text` literal. Greek letters and subscript digits become math, as pdfLaTeX needs."""
    return "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if not character.isprintable():
        return " "
    match unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split():
        case ["GREEK", case, "LETTER", letter]:
            command = letter.lower() if case == "SMALL" else letter.capitalize()
            return f"$\\{command}$" if command in _GREEK_COMMANDS else character
        case ["SUBSCRIPT", _] if character.isdigit():
            return f"$_{unicodedata.digit(character)}$"
    return character
