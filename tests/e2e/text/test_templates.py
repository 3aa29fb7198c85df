"""The template language, against Jinja itself. tests/reference has real templates."""

import json
import math
import random
import struct
import sys
import unicodedata
from functools import cache

import jinja2
import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from support.calls import Code
from support.rendering import NOW, Renderer
from support.templates import MESSAGES, RUNAWAYS, TEMPLATES

VARIABLES = {"messages": MESSAGES, "tools": None, "add_generation_prompt": True}


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@cache
def compiled(template):
    """Set up as transformers does it."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals |= {"raise_exception": raise_exception, "strftime_now": NOW.strftime}
    return environment.from_string(template)


def with_jinja(template, variables):
    return compiled(template).render(variables)


@pytest.fixture(scope="module")
def renderer():
    with Renderer() as started:
        yield started


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_the_language(renderer, template):
    assert renderer.compare(template, [VARIABLES], with_jinja) == 1


def test_floats_print_as_in_python(renderer):
    generator = random.Random(1)
    numbers = [*struct.unpack("<2000d", generator.randbytes(16000))]
    numbers += [2.0**power for power in range(-1074, 1024)]
    numbers += [round(generator.random(), 4) * 10.0**power for power in range(-30, 30)]
    cases = [{"numbers": [number for number in numbers if math.isfinite(number)]}]
    assert renderer.compare("{{ numbers | join('\n') }}", cases, with_jinja) == 1


def test_every_letter_changes_case_as_in_python(renderer):
    """Only letters of Unicode 3.2, on which every version of Python and of utf8proc agrees."""
    letters = [
        letter
        for letter in map(chr, range(sys.maxunicode + 1))
        if (letter.upper() != letter or letter.lower() != letter)
        and all(
            unicodedata.ucd_3_2_0.category(other) != "Cn"
            for other in letter + letter.upper() + letter.lower()
        )
    ]
    template = (
        "{% for c in letters %}{{ c.upper(), c.lower(), c.title(), c.casefold(), c.swapcase(), "
        "c.islower(), c.isupper(), c.istitle(), (c ~ 'Σ').lower() }}\n{% endfor %}"
    )
    assert len(letters) > 1000
    assert renderer.compare(template, [{"letters": letters}], with_jinja) == 1


OPERANDS = [None, True, 0, -3, 2, 2.5, "", "%s", " B,é\n", "12", [], [2, 1], ["b", "A"], {"12": 1}]
OPERATIONS = """
a + b; a - b; a * b; a / b; a // b; a % b; a ~ b; a == b; a < b; a >= b; a in b; a[b]; a[b:]; a[::b]
-a; a | abs; a | int(b); a | float; a | round; a | length; a | first; a | last; a | list; a | sum
a | sort(b); a | max; a | unique | list; a | reverse | list; a | items | list; a | dictsort(b)
a | join(b); a | trim(b); a | indent(b); a | center(b); a | replace(b, 1); a | default(1, b)
a | title; a | tojson(indent=b); a | safe + b; a | map('string') | list; a | format(b); a is odd
a | select('in', b) | list; a | selectattr(b) | list; a | map(attribute=b) | list; a is iterable
a.split(b); a.rsplit(none, b); a.strip(b); a.find(b); a.count(b); a.index(b); a.get(b); a.join(b)
a.startswith(b); a.partition(b); a.zfill(b); a.format(b); range(a, b) | list; dict(a); {a: b}
"""


@pytest.mark.parametrize("operation", OPERATIONS.strip().replace("\n", "; ").split("; "))
def test_every_type_of_operand(renderer, operation):
    firsts, seconds = ([{}] + [{name: operand} for operand in OPERANDS] for name in "ab")
    cases = [first | second for first in firsts for second in seconds]
    assert renderer.compare(f"{{{{ [{operation}] }}}}", cases, with_jinja) > 0


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{% include 'other' %}", "line 1: the tag 'include'"),
        ("{% block a %}{% endblock %}", "block"),
        ("\n\n{{ messages | groupby('role') }}", "line 3: the filter 'groupby'"),
        ("{% macro m() %}\n{{ 'a'.encode() }}{% endmacro %}\n{{ m() }}", "line 2: the method"),
        ("{{ lipsum() }}", "lipsum"),
        ("{{ 2 ** 64 }}", "64 bits"),
        ("{{ 1.5.real }}", "real"),
        ("{{ messages | select }}", "printing a generator"),
        ("{{ messages[0].items }}", "printing a function"),
        ("{{ '{0.role}'.format(messages[0]) }}", "{0.role"),
        ("{{ '{:#x}'.format(1) }}", "#x"),
        ("{{ '%c' % 65 }}", "'c'"),
        ("{{ ('%s' | safe) % '<' }}", "safe"),
        ("{{ '²'.isdigit() }}", "U+00B2"),
        ("{{ '٣' | int }}", "digits beyond ASCII"),
        ("{{ 'a' is sameas 'a' }}", "sameas"),
        ("{{ strftime_now('%f') }}", "%f"),
        ("{% for a in 'a' %}{% set b %}{% break %}{% endset %}{% endfor %}", "break"),
    ],
)
def test_the_rest_of_jinja_is_refused_by_name(renderer, template, name):
    code, message = renderer.render(template, **VARIABLES)
    assert code == Code.UNIMPLEMENTED
    assert name in message


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{{ raise_exception('Roles must %s alternate') }}", "Roles must %s alternate"),
        ("{{ missing.field }}", "no 'field'"),
        ("{{ 'a' + missing }}", "undefined"),
        ("\n{{ missing() }}", "line 2: 'missing' is an undefined value"),
        ("{% if true %}", "endif is missing"),
        ("{% raw %}a", "endraw is missing"),
        ("{% do 1 %}", "'do'"),
        ("{{ 'open }}", "no end"),
        ("{{ 01 }}", "no number"),
        ("{{ 1 // 0 }}", "zero"),
        ("{% for a in [] %}{{ 1 | from_json }}{% endfor %}", "no filter 'from_json'"),
        ("{{ messages | select | length }}", "generator"),
        ("{{ messages.append(1) }}", "cannot change a list"),
        ("{{ 'a'.startswith(['a']) }}", "a list"),
        ("{% set m = messages[0] %}{% set m.role = 1 %}", "no namespace"),
        ("{% set a, b = [1] %}", "unpacked"),
        ("{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}", "too many"),
        ("{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}", "argument 'a'"),
        ("{% macro m(a=1, b) %}{% endmacro %}", "default"),
        ("{{ m() }}{% macro m() %}{% endmacro %}", "'m'"),
        ("{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}", "caller"),
        ("{% for a in 'a' %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}", "outside"),
        ("{% for a in 'a' %}{{ loop([]) }}{% endfor %}", "recursive"),
    ],
)
def test_faulty_templates(renderer, template, words):
    assert renderer.compare(template, [VARIABLES], with_jinja) == 0
    assert words in renderer.render(template, **VARIABLES)[1]


def test_what_transformers_adds_to_jinja(renderer):
    template = "{% generation %}{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}"
    assert renderer.render(template) == (Code.OK, "1")
    assert renderer.render("{{ namespace(_a=1) }}")[0] == Code.INVALID_ARGUMENT


@pytest.mark.parametrize("template", RUNAWAYS, ids=range(len(RUNAWAYS)))
def test_work_and_depth_are_bounded(renderer, template):
    code, message = renderer.render(template)
    assert code == Code.RESOURCE_EXHAUSTED
    assert "limit" in message


def test_a_long_chat_can_be_gathered_in_one_string(renderer):
    template = (
        "{% set all = namespace(text='') %}{% for m in messages %}"
        "{% set all.text = all.text + m.role + ': ' + m.content %}{% endfor %}{{ all.text }}"
    )
    messages = [{"role": "user", "content": "words " * 100}] * 2000
    expected = f"user: {messages[0]['content']}" * 2000
    assert renderer.render(template, messages=messages) == (Code.OK, expected)
