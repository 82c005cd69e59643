"""What no message may say: our own jargon, and the shapes of a sentence that was put together wrongly."""

import re

_JARGON = (
    r"\b(no|a) row\b",
    r"\b(the|this|that|a|ROCm|installed|\d) sets?\b(?! (up|it|to))",
    r"\bneighbour",
    r"\bmain index\b",
    r"\b(flavour|governs|honoured|mends?)\b",
    r"(?<!same-)\bfolders?\b|\baddress(es)?\b|\bleave to\b|\bpassed over\b",
)
_BROKEN = (
    r"; or ",
    r"\b(is|are) none\b",
    r"\bNone\b",
    r"\b(\S+ \d\S*) and \1(?![\w.+])",  # jax 0.10.2 and jax 0.10.2
    r"\b(error|warning|unknown): \d+ \1",  # error: 1 error
    r"\b([\w-]+)[<>=!]\S+, not \1(?![\w-]| \d|[<>=!~])",  # needs numpy<2, not numpy
    r"!=(\S+), not \S+ \1",  # needs jax!=0.7.1, not jax 0.7.1
    r"(?m)(^ *|: )[\w-]+ \d\S* and [\w-]+ \d\S* (is|was|has|needs|brings)\b",
    r"\byou asked for \S+ and you asked\b",
    r"(?<![\d.])\b1 (package|wheel|file|error|warning|note)s\b",
    r"\b([a-z]+) \1\b(?![-.=\[])",
    r"\(\)(?= \[|$)|\w [,;] |\{\w+\}(?!\w)",
)
_FAULTS = [re.compile(pattern) for pattern in (*_JARGON, *_BROKEN)]


def faults_in(*texts):
    """Each fault with the text around it."""
    found = (fault for text in texts for pattern in _FAULTS for fault in pattern.finditer(text))
    return [fault.string[max(fault.start() - 30, 0) : fault.end() + 30] for fault in found]
