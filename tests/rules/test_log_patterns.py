import random
import re
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocmpin.logs.patterns import NEAR, Haystack, LogPattern
from support.replica import MATRIX

SHIPPED = sorted({pattern for rule in MATRIX.rules.values() for group in rule.logs for pattern in group})
UNUSUAL = [
    r"(?i)Site ERROR",
    r"one (?i:TWO) Three",
    r"(?:maybe )?there",
    r"(?:often ){2,}x{0}y*z",
    r"left|right|",
    r"a(?=head)\w+|(?<=be)hind(?!most)",
    r"(['\"])quoted\1",
    r"(<)?tag(?(1)>|;)",
    r"(?x) spread \s out  # a comment",
    r"Größe 12\.5 überschritten",
    r"[^a]b[c]\tnext\nline",
    r"\d+ \+ \d+",
    r"a bad face at 0x[0-9a-f]+ in\r\n  turn",
]


def is_let_through(pattern, text):
    return LogPattern(pattern).may_be_in(Haystack(text))


def test_every_example_gets_through_to_each_pattern_that_it_matches():
    patterns = {written: LogPattern(written) for written in SHIPPED}
    matches = 0
    for log in (rule.example.log for rule in MATRIX.rules.values() if rule.logs):
        haystack = Haystack(log)
        for written, pattern in patterns.items():
            if expected := re.search(written, log):
                matches += 1
                assert pattern.may_be_in(haystack), written
                assert pattern.search(log).span() == expected.span(), written
    assert matches > 100


@pytest.mark.parametrize("pattern", UNUSUAL + SHIPPED[::10])
@settings(max_examples=10, derandomize=True, deadline=None)
@given(data=st.data())
def test_no_text_that_matches_is_ruled_out(pattern, data):
    alphabet = st.characters(max_codepoint=0xFF)
    text = data.draw(st.from_regex(pattern, alphabet=alphabet))
    assert is_let_through(pattern, text)
    assert LogPattern(pattern).search(text).span() == re.search(pattern, text).span()


def test_ordinary_output_reaches_no_pattern_for_an_error():
    log = (
        "\rEpoch 3:  40%|████      | 40/100\n[rank3]: INFO loss=0.25 mean squared error 0.1\n"
        "node1:17:18 [0] NCCL INFO Failed to load librccl-net.so\ntorch/nn/functional.py:54: UserWarning: hip is slow\n"
    )
    errors = {group[0] for rule in MATRIX.rules.values() for group in rule.logs}
    assert [pattern for pattern in errors if is_let_through(pattern, log)] == []


# Pieces of patterns, each with a text that it can match. Joined at random, they also make syntax that nobody planned.
PIECES = [
    *[(text, text) for text in ("no", "Such", "k", "i", " ", "é", "2", ",", "{", "}", "]", "#", "-", "\n", ":")],
    *[(text, "") for text in ("(", "(", "(?:", "(?i:", "(?x:", "(?-i:", "(?P<n>", "(?=", "(?!", "(?<!", "(?>", "(?#")],
    *[
        (text, "")
        for text in (")", ")", ")", ")", "|", "?", "*", "+", "{0}", "{,2}", "{1,}", "{00,1}", "^", "$", r"\b")
    ],
    *[("(?:not|yet)", "yet"), ("(?:not)", ""), ("(no)", "no"), (r"\1", "no"), ("(?P=n)", "no"), ("(?(1)", "")],
    *[("[", ""), ("[^", ""), ("[]|(]", "|"), (r"[\])]", ")"), (".", "z"), (r"\w", "q"), ("{}", "{}"), ("{2}", "}")],
    *[(r"\x6e", "n"), (r"\156", "n"), (r"\u006e", "n"), (r"\N{DIGIT ONE}", "1"), (r"\t", "\t")],
    *[(r"\(", "("), (r"\\", "\\"), (r"\|", "|"), (r"\ ", " "), (r"\.", ".")],
]
OTHER_CASE = str.maketrans("ksSino", "\u212a\u017fs\u0130NO")


@pytest.mark.parametrize("flags", ["", "(?i)", "(?x)"])
def test_no_text_that_a_random_pattern_matches_is_ruled_out(flags):
    chance, matched, ruled_out = random.Random(0), 0, 0
    for _ in range(12_000):
        pieces = chance.choices(PIECES, k=chance.randint(1, 6))
        written = flags + "".join(piece for piece, _ in pieces)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about `[[`, which may come to mean something else
                regex = re.compile(written)
        except re.error:
            continue
        pattern = LogPattern(written)
        for _ in range(4):
            text = "".join(sample for _, sample in pieces if chance.random() < 0.8)
            text = text.translate(OTHER_CASE) if chance.random() < 0.3 else text
            is_kept, is_match = pattern.may_be_in(Haystack(text)), regex.search(text) is not None
            assert is_kept or not is_match, (written, text)
            matched += is_match
            ruled_out += not is_kept
    assert matched > 1000
    assert ruled_out > 1000 or flags == "(?x)"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"site error \d{1,9}\b", "site error 123456 "),
        (r"<\w+ and \w*>", f"<{'a' * NEAR} and {'b' * NEAR}>"),
        (r"<a{5000,}>", f"<{'a' * (5000 + NEAR)}>"),
        (r"<(?:ab,)+>", f"<{'ab,' * NEAR}>"),
        (r"<(\w+)=\1>", f"<{'a' * NEAR}={'a' * NEAR}>"),
        (r"<(?=\w+>)", f"<{'a' * NEAR}>"),
    ],
    ids=range(6),
)
def test_a_match_is_found_once_and_whole_wherever_it_stands_in_a_long_line(pattern, message):
    for position in [*range(0, 8 * NEAR, 397), *range(NEAR - 30, NEAR + 60)]:
        line = "." * position + message * 2 + "." * 5 * NEAR
        expected = [found.span() for found in re.finditer(pattern, line)]
        assert (len(expected), [found.span() for found in LogPattern(pattern).finditer(line)]) == (2, expected)


def test_the_edge_of_a_window_is_not_taken_for_the_end_of_the_text():
    assert LogPattern(r"^x|x$|x\b").search("." + "x" * 5 * NEAR + "y") is None


@pytest.mark.parametrize("pattern", [r"x+", r"x*?y", r"(?:a|(x{1,}))y", r"(?=x+y)x", r"x{1,99999}y"])
def test_an_open_repetition_sees_only_a_stretch_of_a_long_line(pattern):
    assert LogPattern(pattern).search("x" * NEAR + "y").start() == 0
    found = LogPattern(pattern).search("x" * 3 * NEAR + "y")
    assert found.start() > 0 or found.end() < 3 * NEAR
