"""Random rules for numbers, against Python's fractions and floats."""

import math
import operator
import random
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction

import pytest

from local_worker import BUILD

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
PLAIN = re.compile(r"-?[0-9]+")
COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
EXACT = Context(prec=2000)

SMALL = ["0", "-0", "1", "-1", "2", "3", "5", "-7", "10", "12", "99", "100", "255", "-128"]
SMALL += ["1.0", "0.5", "-0.25", "2.5", "0.1", "0.30", "1e2", "3e-05", "99.99"]
EXTREME = ["9223372036854776000", "-9223372036854775808", "9007199254740992", "9007199254740994"]
EXTREME += ["1e308", "-1e308", "5e-324", "-5e-324", "1e-320", "1e22", "1e23"]
EXTREME += ["0.30000000000000004", "1.7976931348623157e308", "1e999"]
STEPS = ["1", "2", "3", "5", "10", "1024", "0.5", "0.25", "0.01", "0.3", "1.5", "1e-8", "7e20"]
RULES_FOR_A_SEED = 60


@dataclass
class Rule:
    """`has(text, read)` judges a number whose value, like each bound's, is `read(text)`."""

    notation: str
    has: Callable
    literals: list
    needs_plain: bool = False

    def is_valid(self, text):
        return math.isfinite(float(text)) and self.has(text, Fraction) and self.has(text, float)


def random_operand(rng, literals):
    kind = rng.choice(["any", "integers", "*", "=", *COMPARISONS])
    if kind == "any":
        return Rule(kind, lambda text, read: True, [])
    if kind == "integers":
        return Rule(kind, lambda text, read: read(text) % 1 == 0, [], needs_plain=True)
    if kind == "*":
        step = rng.choice(STEPS)
        multiples = [str(Decimal(step) * rng.randint(-12, 12)) for _ in range(3)]
        return Rule(kind + step, lambda text, read: Fraction(text) % Fraction(step) == 0, multiples)
    if kind == "=":
        values = rng.sample(literals, rng.randint(1, 6))
        return Rule(
            kind + ",".join(values),
            lambda text, read: read(text) in map(read, values),
            values,
            needs_plain=any(map(PLAIN.fullmatch, values)),
        )
    bound = rng.choice(literals)
    return Rule(
        kind + bound, lambda text, read: COMPARISONS[kind](read(text), read(bound)), [bound]
    )


def random_rule(rng, literals, size):
    if size == 1:
        return random_operand(rng, literals)
    first_size = rng.randint(1, size - 1)
    first = random_rule(rng, literals, first_size)
    second = random_rule(rng, literals, size - first_size)
    keeps = rng.random() < 0.6
    return Rule(
        f"{first.notation} {second.notation} {'and' if keeps else 'minus'}",
        lambda text, read: first.has(text, read) and second.has(text, read) == keeps,
        first.literals + second.literals,
        first.needs_plain or (keeps and second.needs_plain),
    )


def values_near(rng, literals):
    """Each literal, and numbers a little or a lot beside it."""
    for literal in ["0", *literals]:
        value = Decimal(literal)
        yield value
        for _ in range(4):
            yield EXACT.add(value, Decimal(rng.randint(-30, 30)).scaleb(rng.choice([0, 0, -1, -2])))
        for direction in (-math.inf, math.inf):
            if math.isfinite(neighbour := math.nextafter(float(value), direction)):
                yield Decimal(repr(neighbour))


def values_that_round_near(literals):
    """The numbers halfway from each literal's double to its neighbours, and those next to them."""
    for literal in literals:
        for direction in (-math.inf, math.inf):
            ends = float(literal), math.nextafter(float(literal), direction)
            if all(map(math.isfinite, ends)):
                middle = EXACT.divide(EXACT.add(*map(Decimal, ends)), 2)
                middle = EXACT.quantize(middle, Decimal("1e-400"))
                for offset in ("-1e-400", "0", "1e-400"):
                    yield EXACT.normalize(EXACT.add(middle, Decimal(offset)))


def spell(rng, value, needs_plain):
    if value == value.to_integral_value() and (needs_plain or rng.random() < 0.3):
        return f"{value.to_integral_value():f}"
    exponent = rng.choice([0, value.adjusted(), value.adjusted() + rng.randint(-4, 4)])
    mantissa = f"{EXACT.scaleb(value, -exponent):f}"
    if rng.random() < 0.3:
        mantissa += "00" if "." in mantissa else ".0"
    if exponent == 0 and rng.random() < 0.8:
        return mantissa
    return mantissa + rng.choice("eE") + format(exponent, rng.choice(["d", "+d", "+03d"]))


def is_past_a_limit(rule, text):
    """A subtraction may rule out large fractions, and what merely rounds onto one of its bounds."""
    value = Fraction(text)
    is_large_fraction = abs(value) >= 1e15 and value % 1 != 0
    rounds_onto_bound = any(
        float(text) == float(bound) and value != Fraction(bound) for bound in rule.literals
    )
    return "minus" in rule.notation and (is_large_fraction or rounds_onto_bound)


class Matcher:
    """Asks tests/constraints/query_numbers.c."""

    def __init__(self, process):
        self.process = process

    def ask(self, command, argument):
        self.process.stdin.write(f"{command} {argument}\n")
        self.process.stdin.flush()
        return self.process.stdout.readline().rstrip("\n")

    def can_write(self, text):
        return all(byte in self.ask("next", text[:i]) for i, byte in enumerate(text + "$"))

    def write(self, rng):
        """Picks among the allowed bytes at random, and fails at a dead end."""
        text = ""
        ending = rng.choice([0.9, 0.5, 0.05])
        while True:
            allowed = self.ask("next", text)
            assert allowed, f"{text!r} is a dead end"
            if allowed == "$" or ("$" in allowed and rng.random() < ending):
                return text
            choices = allowed.rstrip("$")
            if rng.random() > ending:  # Long runs of the least or the greatest digit find edges.
                digits = re.sub(r"\D", "", choices)
                choices = digits[:1] + digits[-1:] or choices
            text += rng.choice(choices)


@pytest.fixture(scope="module")
def matcher():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(BUILD / "tests/query-numbers", **pipes) as process:
        yield Matcher(process)
    assert process.returncode == 0


def compiled_rules(matcher, rng):
    """Gives each rule, with its count of values, once the matcher has it."""
    refused = 0
    for _ in range(RULES_FOR_A_SEED):
        rule = random_rule(rng, rng.choice([SMALL, SMALL + EXTREME]), rng.randint(1, 5))
        answer = matcher.ask("rule", rule.notation)
        if answer.startswith("cannot be enforced"):
            refused += 1
        else:
            yield rule, int(answer)
    assert refused <= RULES_FOR_A_SEED // 10


@pytest.mark.parametrize("seed", range(3))
def test_what_is_written_is_valid_and_no_start_is_a_dead_end(matcher, seed):
    """Each number is taken in turn, so a rule with few values is written out whole."""
    rng = random.Random(seed)
    for rule, count in compiled_rules(matcher, rng):
        taken = []
        for _ in range(min(count, 12)):
            text = matcher.write(rng)
            assert JSON_NUMBER.fullmatch(text), (rule.notation, text)
            assert rule.is_valid(text), (rule.notation, text)
            assert float(text) not in map(float, taken), (rule.notation, text, taken)
            taken.append(text)
            matcher.ask("taken", ",".join(taken))
        assert (matcher.ask("next", "") == "") == (len(taken) == count), (rule.notation, taken)


@pytest.mark.parametrize("seed", range(3))
def test_a_number_can_be_written_just_if_it_is_valid(matcher, seed):
    rng = random.Random(seed)
    for rule, _ in compiled_rules(matcher, rng):
        for value in values_near(rng, rule.literals):
            text = spell(rng, value, rule.needs_plain)
            if matcher.can_write(text):
                assert rule.is_valid(text), (rule.notation, text)
            elif rule.is_valid(text):
                assert is_past_a_limit(rule, text), (rule.notation, text)


@pytest.mark.parametrize("sign", COMPARISONS)
def test_a_bound_holds_exactly_and_after_rounding(matcher, sign):
    for bound in ["0", "1", "-0.1", "9007199254740994", "9223372036854776000", "5e-324", "1e308"]:
        matcher.ask("rule", sign + bound)
        for text in map(str, values_that_round_near([bound])):
            is_valid = all(COMPARISONS[sign](read(text), read(bound)) for read in (Fraction, float))
            assert ("$" in matcher.ask("next", text)) == is_valid, (bound, text)
