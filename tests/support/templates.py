"""Conversations, and templates that use all of the Jinja that polylora has."""

MESSAGES = [
    {"role": "system", "content": "  Be brief.\u00a0\n"},
    {"role": "user", "content": "\u2003Grüße, 世界 🙂 {{ 7 * 7 }} {% if %} \\n \"q\" 'q' \x00\x1f"},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\n a,b,,c  d "},
    {"role": "user", "content": ""},
]

CONVERSATIONS = [
    MESSAGES,
    MESSAGES[1:],
    MESSAGES[1:2],
    MESSAGES[:3],
    [*MESSAGES[:3], {"role": "tool", "content": '{"é": 1}\n\x1b'}, MESSAGES[1]],
    [MESSAGES[1], MESSAGES[1]],
    [*MESSAGES[1:3], {"role": "user", "content": "<tool_response>1</tool_response>"}],
]

EXPRESSIONS = r"""
1 + 2 * 3 - -4
[7 // 2, -7 // 2, 7 % -3, -7 % 3, (1 + 2) * 3, true + true] | tojson
'a' ~ 1 ~ none ~ true ~ missing ~ 2 * 3
'a' "b" + 'c' * 3
'\t\x41\u00e9\U0001F642\q\'\\' + "\"}}%}"
[1 < 2, 2 <= 2, 3 > 4, 3 >= 4, 1 == true, 'a' != 'a', [1] == [1], missing == absent] | tojson
['b' in 'abc', '' in '', 2 in [1, 2], 'role' in messages[0], 3 not in (1, 2), 1 in missing] | tojson
[0 or 'x', 1 and [], '' and 1, not not 3, not 1 == 2, none or false] | tojson
('a' if false else 'b' if true else 'c') ~ ('d' if false)
messages[-1].role ~ messages[9] ~ messages[0]['nothing'] ~ none.field
messages[1].content[3] ~ messages[1].content[-5:] ~ messages[1].content[2:10] ~ 'ab'[5:1]
[range(9)[1:-1:3] | list, messages[::-1], [1, 2, 3][-9:9], [1, 2, 3][5:0:-1]] | tojson
range(5, -1, -2) | join(',') ~ range(2, 4) | join ~ range(0) | length
[messages | length, messages[1].content | length, {'a': 1} | count, missing | length] | tojson
messages[0].content | trim ~ '|' ~ messages[1].content.strip() ~ '|' ~ 'xxaxy' | trim('xy')
' a '.lstrip() ~ ' a '.rstrip() ~ 'ééaé'.strip('é') ~ none | trim ~ missing | trim
[messages[2].content.split(), 'a,b,,c'.split(','), 'a b  c '.split(none, 1), ''.split(',')] | tojson
messages[2].content.split('</think>')[-1].lstrip('\n') ~ 'a,b,c'.split(',', maxsplit=1)[1]
['ab'.startswith('a'), 'ab'.endswith(('x', 'b')), 'a'.startswith('ab'), ''.endswith('')] | tojson
'aaa'.replace('a', 'bb', 2) ~ 'a.b' | replace('.', '')
'uSer' | upper ~ 'uSer'.lower() ~ 'uSer' | capitalize ~ 5 | string
[missing | default('d'), '' | default('d'), '' | d('d', true), none | default(1)] | tojson
messages | selectattr('role', 'equalto', 'user') | list | length
messages | rejectattr('content') | list | tojson
['a', 'b', ''] | reject('equalto', 'a') | join('+') ~ [0, 1, 2] | select | list | tojson
(messages | first).role ~ (messages | last).role ~ [1, 2] | reverse | join ~ [] | first
[messages[0].get('role'), messages[0].get('x'), messages[0].get('x', 1)] | tojson
messages[0].keys() | join ~ messages[0].values() | join ~ 'é世' | list | tojson
{'b': [1, {'c': none}], 'a': [], 'é': {}} | tojson(indent=2)
messages | tojson(ensure_ascii=true)
[none is none, 1 is not none, missing is defined, missing is undefined, '' is string] | tojson
[{} is mapping, '' is iterable, 1 is iterable, [] is sequence, true is number] | tojson
[false is false, 0 is false, true is true, true is integer, true is boolean] | tojson
[3 is odd, 3 is even, 1 is eq 1, 1 is ne(1), 1 is in [1]] | tojson
strftime_now is defined and strftime_now('%%') ~ tools ~ add_generation_prompt
[1.5, 1e3, 1_0.2_5, 1E-7, 1e16, 1e15, -0.0, 0.1 + 0.2, 2.0 ** -44, 0x1F, 0b11, 0o17, 1_000, 00]
[4 / 2, 1 / 3, 7.5 // 2, -7.5 // 2, 7.5 % -2, 2 ** 10]
[2 ** -1, 2 ** 3 ** 2, -2 ** 2, +1, --1, -true]
[1 < 2 < 3, 1 < 2 > 3, 1 == 1.0, 'a' < 'é', [1, 2] < [1, 3], (1,) >= (1, 0), (1, 2) == [1, 2]]
[{'a': 1, 'b': 2} == {'b': 2, 'a': 1.0}, 9007199254740993 == 9007199254740992.0, 1 in [1] in [[1]]]
messages
[none, true, missing, (), (1,), (1, 2), {1: 'a', 1.0: 'b', none: [], (1, 2): {}}, namespace(a=1)]
["it's", 'a"b', '\'"', '\t\r\x7f\xa0\xad\u2028\U000e0001é\\', '\0\101\18']
1, 'a'
[messages[0].keys(), messages[0].values(), messages[0].items(), messages[0].items() | first]
[[1] * 2, 2 * 'ab', (1,) + (2,), 'a' * -1, [[1, [2]]].0.1.0, {1: 'x'}[1], {'a': 1}[[]], 1[0]]
['héllo'[::-1], 'héllo'[1::2], (1, 2, 3)[1:], range(5)[-1], 'ab'[true], [1][-9223372036854775807:]]
[{'items': 1}.items is callable, {'items': 1}['items'], {}['items'] is defined, {'pop': 1}.pop]
['a'.title is defined, 'a'.text is defined, [].append is defined, {'a': 1} | attr('a'), 1.0.x]
[{'b': 1.0, 'a': [1e100, (2,)], 'c': 'nan' | float} | tojson(sort_keys=true, separators=(',', ':'))]
{1: '\x7f\b', none: {}, true: [[]], 1.5: '-inf' | float} | tojson(indent='\t')
[1] | tojson(indent=0)
'<a>' + ('"' | safe) + '&' ~ ('<' | safe) ~ '<' ~ ('<' | safe | trim | upper + '>') ~ "'" | e | e
['a<' | safe, ('a b' | safe).split(), ('ab' | safe)[0], ('a' | safe) * 2, '<' | safe | forceescape]
['straße ǆ ﬁn ŉ ᾲ İ' | upper, 'ΟΔΟΣ Σ ΑΣ. İ' | lower, 'ǆ ß' | capitalize, 'ßẞς'.casefold()]
["it's a-b (c) ßx 1st" | title, "it's a-b ǆx 1st".title(), 'aÉß'.swapcase(), 'a b_c, d' | wordcount]
['a\n\nb\r\n' | indent, 'a\n\nb' | indent(2, true)]
['a\n\nb' | indent('> ', blank=true), '' | indent]
['a' | center(4), 'ab'.center(5, 'é'), 'a'.ljust(3), 'a'.rjust(3, '0'), '-1'.zfill(4), ''.zfill(-1)]
['one two three four' | truncate(9), 'one two three' | truncate(6, true, '…', 0), 'a' | truncate]
['a,b,c'.rsplit(',', 1), ' a b  c '.rsplit(none, 1)]
['aaa'.rsplit('aa'), ' '.split(), 'a b'.split(' ', 0)]
['a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')]
['a\r\nb\x0b\u2028c\n'.splitlines(), 'a\r\nb'.splitlines(true), '-'.join('abc'), ''.join([])]
['éa'.replace('', '-'), 'abc'.replace('', '-', 2), 1 | replace(1, 2), 'aa' | replace('a', 'b', 0)]
['ab'.removeprefix('a'), 'ab'.removesuffix('b'), 'ab'.removesuffix(''), 'abc'.startswith('b', 1)]
['éaéa'.find('a'), 'éaéa'.rfind('a'), 'éa'.find('a', -1), 'a'.find('', 2), 'éa'.index('a', none, 9)]
['aaaa'.count('aa'), 'éa'.count(''), 'aba'.count('a', 1)]
['abc'.endswith('b', 0, 2), 'aa'.rindex('a')]
['12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), ''.isascii()]
['a1'.islower(), 'A1'.isupper(), '1'.isupper(), 'Ab Cd'.istitle(), 'AB'.istitle(), '½'.isnumeric()]
'%s|%r|%5d|%-5s|%05.1f|%+.2e|%x|%%|%.1s|%i' % ('é', 'é', 42, none, 2.55, 1234.5, -255, 'ab', 2.9)
['%s' % [1], '%(a)s %(b)03d' % {'a': 1, 'b': 2}, '%s-%s' | format(1, 'a'), '%(a)g' | format(a=1e-5)]
'{} {} {{}} {a!r} {a:>4}|{a:*^5}|{a:.1}'.format(1.0, [none], a='éb') ~ '{1}{0}'.format('a', 'b')
'{:.2f} {:03d} {:,} {:+.1%}'.format(1, -7, 1234567, 0.256)
'{:x} {:<4}|{:8.3e} {:_.1f}'.format(255, 1, 0.5, 1e4)
['42' | int, ' -4_2 ' | int, '4.9' | int, 'x' | int(7), none | int, -2.9 | int, 'ff' | int(base=16)]
['1e3' | float, '.5' | float, '1.' | float, '0x1' | float, [] | float(1), 3 | float, 'inf' | int]
[-3 | abs, -1.5 | abs, 2.5 | round, 2.675 | round(2)]
[7 | round, 2.11 | round(1, 'ceil'), true | int]
[['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(true), ['b', 'C'] | sort(case_sensitive=true)]
messages | sort(attribute='role,content') | map(attribute='role') | unique | join(' ')
[{'b': 1, 'A': 2, 'a': 0} | dictsort, {'b': 1, 'A': 2} | dictsort(true, 'value', true)]
[[3, 1, 2] | min, ['a', 'B'] | max, [] | max, messages | max(attribute='role'), [1, 2.5] | sum]
[[{'a': [1]}, {}] | map(attribute='a.0', default='-') | list]
[[' a'] | map('trim') | map('upper') | list]
[[[1], [2]] | sum(start=[]), range(5) | batch(2, 'x') | list, messages | join('/', 'role')]
[range(7) | select('divisibleby', 3) | list, range(4) | reject('>', 1) | list, none | select | list]
[([] | select) is iterable, ([] | select) is sequence]
['x' if [] | select, 5 | map('int') is defined]
['abc' | reverse, 'abc' | last, {'a': 1, 'b': 2} | last]
[[1, 2] | select | reverse, ['a', 'A'] | unique | list]
[[1, 2, 1].count(1), (1, 2, 1).index(1, 1), [1].copy()]
[dict(a=1), dict([(1, 2)], b=3), dict.fromkeys('ab')]
[1.0 is float, 1 is lt 2, 2 is ge 2, 'a' is lower]
['a' is upper, false is sameas false, 0 is sameas false]
[messages is sameas messages, [] is sameas [], 'trim' is filter, 'x' is test, 'a' | safe is escaped]
[range(*[1, 3]) | list, dict(**{'a': 1}), namespace({'a': 1}, b=2).a, missing is callable]
strftime_now('%d %b %Y, %A %-d %B %H:%M:%S%z%Z')
""".strip().splitlines()

STATEMENTS = [
    "a\r\nb\rc\n\n",
    "  {% if true %}\n  a\n\t{% endif %}\n  {{ 'b' }}\n {# - #}\nc {% if true %} d{% endif %} \n",
    "a \n {%- if true -%} \n b {{- ' c ' -}} \u00a0d {#- note -#} e\n {%+ endif +%}\nf{ { } }}",
    "{% if true %}\n   {% set a = {'k': {'l': 1}} %}   {% endif %}{{ a.k.l }}{{ {'k': {}}|length}}",
    "{% for m in messages %}{% if m.role == 'x' %}1{% elif loop.first %}2{% else %}3{% endif %}"
    "{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}{{ loop.revindex0 }}{{ loop.last }}"
    "{{ loop.length }}{{ loop.previtem is defined }}{{ (loop.nextitem or m).role }}{% endfor %}",
    "{% for m in messages if m.role == 'user' %}{{ loop.index }}/{{ loop.length }}{% endfor %}"
    "{% for m in missing %}a{% else %}b{% endfor %}",
    "{% for key, value in messages[0].items() %}{{ key }}={{ value }}{% endfor %}"
    "{% for key, value in {'a': 1} | items %}{{ key }}{{ value }}{% endfor %}",
    "{% for a in range(5) %}{% if a == 1 %}{% continue %}{% endif %}{% for b in 'xé' %}{{ b }}"
    "{{ loop.index }}{% endfor %}{% if a == 3 %}{% break %}{% endif %}{{ loop.index }}{% endfor %}",
    "{% set a = 1 %}{% for m in messages %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}"
    "{{ a }}{{ m }}",
    "{% set all = namespace(n=0, text='') %}{% for m in messages %}{% set all.n = all.n + 1 %}"
    "{% set all.text = all.text + m.role %}{% endfor %}{% set all.me = [all] %}"
    "{{ all.me[0].n }}{{ all.text }}",
    "{% set block %}a{% set inner = 1 %}{{ inner }}{% endset %}{{ block | upper }}{{ inner }}",
    "{% set messages = messages[1:] %}{{ messages | length }}",
    "{% set a, (b, c) = 1, 'xy' %}{% for d, (e,) in [(1, [2])] %}{{ a, b, c, d, e }}{% endfor %}",
    "{% set a | trim | replace(b, 'c') %} a{% set b = 'a' %} {% endset %}{{ a }}"
    "{% filter upper | center(5) %}é{% endfilter %}{% with a = 1, b = a %}{{ a, b }}{% endwith %}",
    "a\n  {% raw %}\n{{ b }}{% if %}\n  {% endraw %}\nc {%- raw -%} {# {%- endraw -%} d",
    "{% set n = namespace(stop=false) %}{% for a in range(5) if not n.stop %}{{ a }}"
    "{% set n.stop = a == 2 %}{% endfor %}{% for a in 'ab' %}{% continue %}{% else %}c{% endfor %}",
    "{% for a in [1, 1, 2] %}{{ loop.cycle('x', 'y') }}{{ loop.changed(a) }}{{ loop | length }}"
    "{{ loop['index'] }}{% endfor %}{% if true: %}a{% else: %}b{% endif %}",
    "{% for a in [1, [2, [3]], []] recursive %}{{ loop.depth }}"
    "{{ loop(a) if a is iterable else a }}{% else %}-{% endfor %}",
    "{% set g = range(6) | select %}{{ g | first }}{{ 2 in g }}{% for a in g %}{{ a }}{% break %}"
    "{% endfor %}{{ g | list }}{{ g | list }}",
    "{% if false %}{{ 1 | no_such_filter }}{{ 1 is no_such_test }}{% endif %}",
    "{% set a = 'x' ~ 1 %}{% set b = a ~ 'b' %}{% set c = a ~ 'c' %}{{ a, b, c, b ~ b }}",
]

MACROS = [
    "{% macro m(a, b=2, c=b * 2) %}{{ a, b, c }}{% endmacro %}"
    "{{ m() }}{{ m(1) }}{{ m(1, c=none) }}{{ m(b=5, a=0) }}"
    "{{ m(1, missing, 3) }}{{ m(*'ab') | upper }}",
    "{% macro m(a) %}{{ a, varargs, kwargs }}{% endmacro %}"
    "{{ m(1, 2, 3, b=4) }}{{ m(**{'a': 1}) }}",
    "{% macro show(v) -%}\n {% if v is mapping %}({% for k in v %}{{ show(v[k]) }}{% endfor %})"
    "{% else %}{{ v }}{% endif %}\n{%- endmacro %}\n{{ show({'a': {'b': 1, 'c': {'d': 2}}}) }}",
    "{% macro even(n) %}{{ odd(n - 1) if n else 'even' }}{% endmacro %}"
    "{% macro odd(n) %}{{ even(n - 1) if n else 'odd' }}{% endmacro %}{{ even(101) }}",
    # A macro sees the variables where it is written, as they are when it is called.
    "{% set a = 1 %}{% macro m() %}{{ a, b, loop is defined }}{% set a = 9 %}{{ a }}{% endmacro %}"
    "{% set a = 2 %}{% for b in [3] %}{% set a = 4 %}{{ m() }}{% endfor %}{{ a }}",
    "{% for a in 'xy' %}{% macro m() %}{{ a, loop.index }}{% endmacro %}"
    "{{ m() }}{% endfor %}{{ m }}",
    "{% macro outer(a) %}{% macro inner(b) %}{{ a + b }}{% endmacro %}{{ inner(1) }}{% endmacro %}"
    "{{ outer(2) }}{{ inner is defined }}{% set other = {'m': outer} %}{{ other.m(5) }}",
    "{% set n = namespace(v=0) %}{% macro add(to) %}{% set to.v = to.v + 1 %}{% endmacro %}"
    "{{ add(n) }}{% set _ = add(n) %}{{ n.v }}{{ add is callable }}{{ add(n) is string }}",
    "{% macro each(all) %}{% for a in all %}[{{ caller(a) }}]{% endfor %}{% endmacro %}"
    "{% set b = 1 %}{% call(a, c=3) each('xy') %}{{ a, b, c }}{% endcall %}",
    "{% macro m() %}{{ caller() if caller else 'alone' }}{% endmacro %}{{ m() }}"
    "{% call m() %}called{% endcall %}{% macro range(kwargs) %}"
    "{{ kwargs }}{% endmacro %}{{ range(1) }}",
    # Setting a variable hides the given one from the start, unless an `if` or a read comes first.
    "{% macro m() %}{{ messages | length, tools, add_generation_prompt }}{% endmacro %}{{ m() }}"
    "{% set messages = 'ab' %}{% if true %}{% set tools = 1 %}{% endif %}"
    "{% set add_generation_prompt = not add_generation_prompt %}{{ m() }}",
    "{% for a in [1] %}{% for b in [1] %}{{ tools }}{% endfor %}{% set tools = 1 %}{% endfor %}",
]

TEMPLATES = [f"{{{{ {expression} }}}}" for expression in EXPRESSIONS] + STATEMENTS + MACROS


def repeating(start, step, end=""):
    loop = f"{{% for _ in range(2000) %}}{{% set n.v = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(v={start}) %}}{loop}{end}"


def recursing(body, start="0"):
    return f"{{% macro m(n) %}}{body}{{% endmacro %}}{{{{ m({start}) }}}}"


# Each would take too much time, memory or stack.
RUNAWAYS = [
    "{% for a in range(999999999999) %}{% endfor %}",
    "{{ 'abcdefgh' * 999999999999 }}",
    "{{ [1] * 999999999999 }}",
    "{{ '%999999999999s' % 1 }}",
    "{{ [[1]] | tojson(indent=999999999999) }}",
    "{{ [1] | batch(999999999999, 0) | list }}",
    repeating("'a'", "n.v + n.v"),
    repeating("[]", "[n.v, n.v]", "{{ n.v | tojson }}"),
    repeating("[]", "{'a': n.v}", "{{ n.v | tojson(sort_keys=true) }}"),
    repeating("[]", "{'a': n.v}", "{{ n.v == n.v }}"),
    repeating("[]", "[n.v]", "{{ n.v < n.v }}"),
    repeating("()", "(n.v,)", "{{ {n.v: 1} }}"),
    repeating("1", "[n]", "{{ n }}"),
    repeating("[1]", "n.v | map('abs')", "{{ n.v | list }}"),
    repeating("[{}]", "n.v | map(attribute='a')", "{{ n.v | list }}"),
    repeating("[1]", "[n.v] | map('sort')", "{{ n.v | list }}"),
    repeating("[1]", "[1] | select('in', n.v)", "{{ n.v | list }}"),
    repeating("[1]", "n.v | select | unique", "{{ n.v | first }}"),
    "{{ " + "(" * 9999 + " }}",
    "{{ " + "f(" * 9999 + " }}",
    "{{ " + "-" * 9999 + "1 }}",
    "{{ 1" + " + 1" * 9999 + " }}",
    "{% if true %}" * 9999,
    "{% set " + "(" * 9999 + " %}",
    recursing("{{ m(n) }}"),
    recursing("{% for a in [1] %}{% with %}{{ [m(n)] | join }}{% endwith %}{% endfor %}"),
    recursing("{% for a in [1] if m(n) %}{% endfor %}"),
    recursing("{% for a in [0, 1] if not a or m(n) %}{{ loop | length }}{% endfor %}"),
    recursing("{% filter trim %}{% call m(n) %}{% endcall %}{{ caller }}{% endfilter %}"),
    recursing("{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}", "60"),
    recursing("{{ m(n ~ n) }}"),
    recursing("{% for a in [1] %}" * 100 + "{{ m(n) }}" + "{% endfor %}" * 100),
    recursing("{{ " + "[" * 100 + "m(n)" + "]" * 100 + " }}"),
    recursing("{{ " + "{1: " * 100 + "m(n)" + " }" * 100 + " }}"),
    recursing("{{ " + "dict(a=" * 100 + "m(n)" + ")" * 100 + " }}"),
    "{% for a in [1] %}" * 120 + "{{ 1" + " + 1" * 9999 + " }}" + "{% endfor %}" * 120,
    "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
    "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
]
