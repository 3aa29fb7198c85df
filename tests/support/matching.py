"""Drives the constraints' matcher directly, with a small vocabulary of awkward tokens."""

import json
import subprocess
from fractions import Fraction
from random import Random

from jsonschema import Draft202012Validator, FormatChecker

from local_worker import BUILD

JSON, XML, _, GEMMA = range(4)

PIECES = ['"', '":', '","', '"}', '"]', '":"', '": "', '", "', '{"', '["', "},", "],", "}}", "[]"]
PIECES += [
    "a",
    "b",
    "ab",
    "aa",
    "type",
    'a"',
    'b":',
    'a":1',
    'é"',
    "é",
    "日",
    "😀",
    " ",
    "\n ",
    "a/b",
]
PIECES += ['\\"', "\\\\", "\\n", "\\u", "\\u00", "\\ud83d", "\\ude00", "e9", 'x\\"y"', "a b", "-a"]
PIECES += ["true", "false", "null", "ue,", "0.", "10", "25", "e-", "1,", "1}", "1]", "00", ".5"]
PIECES += ['ngeInfo"}', "nf", "<parameter=", "\n</parameter>\n", "</", "parameter>", '<|"|>', ">\n"]
TOKENS = [bytes([byte]) for byte in range(256)] + [piece.encode() for piece in PIECES]
TOKENS += [b"a\xc3", b"\xa9a", b"\xe6\x97", b"\xa5\xe6", b'\xa9"']
IDS = {token: index for index, token in enumerate(TOKENS)}

# Random answers lean towards closing what is open, so that most of them finish.
CLOSERS = {b'"': 300, b"}": 200, b"]": 200, b",": 100, b"\n</parameter>\n": 200, b'<|"|>': 200}
WEIGHTS = [CLOSERS.get(token, 1 if index < 256 else 8) for index, token in enumerate(TOKENS)]
WEIGHTS.append(100)


def split(text, random):
    """Cuts a text into tokens in one of the ways that there are."""
    data, tokens = text.encode(), []
    while data:
        token = random.choice([data[:size] for size in range(1, 15) if data[:size] in IDS])
        tokens.append(IDS[token])
        data = data[len(token) :]
    return tokens


class Matcher:
    def __enter__(self):
        self.process = subprocess.Popen(
            BUILD / "tests/match-texts", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.send({"tokens": [list(token) for token in TOKENS], "weights": WEIGHTS})
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def send(self, request):
        # As in a request, an integer of more than 64 bits reaches the compiler as a double.
        def fitted(digits):
            return int(digits) if -(2**63) <= int(digits) < 2**63 else float(digits)

        request = json.loads(json.dumps(request), parse_int=fitted)
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()

    def run(self, schema, texts=(), answers=0, seed=0, most=80, **options):
        """The reply has a `refusal`, or else which texts are `writable`, and finished `answers`."""
        random = Random(seed)
        request = {"schema": schema, "texts": [split(text, random) for text in texts]}
        self.send(request | options | {"answers": answers, "seed": seed, "most": most})
        reply = json.loads(self.process.stdout.readline())

        written = [
            (ending, b"".join(TOKENS[token] for token in tokens))
            for ending, tokens in reply.get("answers", [])
        ]
        assert all(ending in ("stop", "length") for ending, _ in written), (
            f"{json.dumps(schema)} {written}"
        )
        return reply | {"answers": [text.decode() for ending, text in written if ending == "stop"]}


def parse_exactly(text):
    """Refuses repeated keys, and keeps all of a number's digits."""

    def number(digits):
        mantissa, _, exponent = digits.lower().partition("e")
        value = Fraction(mantissa) * Fraction(10) ** max(-2000, min(int(exponent or 0), 2000))
        return int(value) if value.denominator == 1 else value

    def members(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, parse_float=number, object_pairs_hook=members)


def is_valid(schema, text):
    formats = FormatChecker(["date", "ipv4"])
    validator = Draft202012Validator(parse_exactly(json.dumps(schema)), format_checker=formats)
    return validator.is_valid(parse_exactly(text))
