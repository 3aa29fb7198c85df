"""Random JSON schemas and regular expressions, which mix every keyword with every other."""

NAMES = ["a", "b", "é", "a/b", 'q"', "type"]
VALUES = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    -7,
    2.5,
    1e21,
    "",
    "a",
    "b",
    "é\n",
    "a/b",
    [],
    [1],
    {"a": 1},
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
BOUNDS = [-20, -1.5, 0, 0.1, 1, 3, 7.25, 10, 1e-9, 12345678901.5, 2**53 + 1, -(2**63), 1e300]

ATOMS = ["a", "b", "é", "日", "-", ".", '"', "/", r"\.", r"\\", r"\n", r"\^", r"\d", r"\w", r"\s"]
ATOMS += [r"\D", r"\W", r"\S", "[a-c]", "[^a-c]", r"[^\w]", r"[\s\S]", r"[^\S]", r'["\\]', "[_^]"]
ATOMS += [r"[\x01-\x08a]", r"[\u00e0-\u0100]", "[é-日]", "[a-]", r"\u0041", "[😀-😏]"]
ODD_ATOMS = ["(?=a)", "(?!a)", r"\b", r"\1", "^", "$", "(?i:a)"]
REPEATS = ["", "", "", "", "?", "*", "+", "+?", "{2}", "{0,3}", "{2,}", "{1,130}"]


def random_pattern(random, group_repeats=("", "?", "{2}"), depth=2):
    """Python can take exponential time over a group that repeats without end."""

    def piece():
        if random.random() < 0.02:
            return random.choice(ODD_ATOMS)
        if depth > 0 and random.random() < 0.25:
            group = (
                random.choice(["(", "(?:"]) + random_pattern(random, group_repeats, depth - 1) + ")"
            )
            return group + random.choice(group_repeats)
        return random.choice(ATOMS) + random.choice(REPEATS)

    def sequence():
        start, end = (random.choice(["", anchor] if depth == 2 else [""]) for anchor in "^$")
        return start + "".join(piece() for _ in range(random.randint(1, 3))) + end

    return "|".join(sequence() for _ in range(random.choice([1, 1, 1, 2])))


def keywords(random, inner):
    """For each type, or for any, how to make a value for each of its keywords."""

    def some(items, most=3):
        return random.sample(items, random.randint(1, most))

    def count():
        return random.choice([0, 1, 1, 1, 2, 2, 3, 5, 130])

    def schemas():
        return [inner() for _ in range(random.randint(1, 3))]

    def tagged():
        tags = [{"const": random.choice(["a", "b", "c", 1, 1.0])} for _ in range(2)]
        return [
            {
                "type": "object",
                "properties": {"type": tag, "a": inner()},
                "additionalProperties": True,
            }
            for tag in tags
        ]

    bounds = "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"
    numbers = dict.fromkeys(bounds, lambda: random.choice(BOUNDS))
    numbers["multipleOf"] = lambda: random.choice([1, 2, 7, 0.5, 2000])

    return {
        "integer": numbers,
        "number": numbers,
        "string": {
            "minLength": count,
            "maxLength": count,
            "pattern": lambda: random_pattern(random),
            "format": lambda: random.choice(["date", "ipv4", "color"]),
        },
        "array": {
            "items": inner,
            "prefixItems": schemas,
            "minItems": count,
            "maxItems": count,
            "uniqueItems": lambda: random.random() < 0.7,
            "contains": inner,
        },
        "object": {
            "properties": lambda: {name: inner() for name in some(NAMES)},
            "required": lambda: some(NAMES, 2),
            "additionalProperties": inner,
            "patternProperties": lambda: {random_pattern(random): inner()},
            "propertyNames": lambda: random.choice(
                [{"enum": some(NAMES)}, {"maxLength": 2}, inner()]
            ),
            "minProperties": count,
            "maxProperties": count,
            "dependentRequired": lambda: {random.choice(NAMES): some(NAMES, 2)},
            "dependentSchemas": lambda: {random.choice(NAMES): inner()},
        },
        "joining": {
            "anyOf": schemas,
            "oneOf": lambda: random.choice([schemas, tagged])(),
            "allOf": schemas,
            "not": inner,
            "if": inner,
            "enum": lambda: some(VALUES, 5),
            "const": lambda: random.choice(VALUES),
            "$ref": lambda: random.choice(["#/$defs/one", "#/$defs/t~1o"]),
        },
        "rare": {
            "minContains": count,
            "unevaluatedItems": inner,
            "unevaluatedProperties": inner,
            "title": lambda: "A title",
            "default": lambda: random.choice(VALUES),
            "type": lambda: some(TYPES),
        },
    }


def random_subschema(random, depth, may_refer, is_exact):
    def inner():
        return random_subschema(random, depth - 1, may_refer, is_exact)

    if random.random() < 0.08:
        return random.random() < 0.7
    if depth <= 0:
        return {"type": random.choice(TYPES[:5])}

    makers = keywords(random, inner)
    if not may_refer:
        del makers["joining"]["$ref"]

    kind = random.choice([*TYPES[2:], "object", "joining", "joining"])
    schema = {"type": kind} if kind in TYPES and random.random() < 0.85 else {}
    groups = [kind] * (1 if kind == "joining" else random.randint(1, 3))
    groups += [random.choice(list(makers)) for _ in range(2) if random.random() < 0.15]

    for group in groups:
        keyword = random.choice(list(makers[group]))
        schema[keyword] = makers[group][keyword]()
    if "if" in schema:
        schema |= {keyword: inner() for keyword in ("then", "else") if random.random() < 0.7}
    if is_exact and "properties" in schema and "unevaluatedProperties" not in schema:
        schema.setdefault("additionalProperties", True)
    return schema


def random_schema(random, is_exact=False):
    """Under an exact one, the worker is to write every value that the jsonschema package takes."""
    definitions = {name: random_subschema(random, 2, False, is_exact) for name in ("one", "t/o")}
    schema = random_subschema(random, 3, True, is_exact)
    return (schema if isinstance(schema, dict) else {}) | {"$defs": definitions}


def random_value(random, depth=2):
    """ECMAScript and Python agree on the class of each character in it."""
    kind = random.choice(["scalar", "array", "object"] if depth > 0 else ["scalar"])
    count = random.choice([0, 1, 1, 2, 3])

    if kind == "array":
        return [random_value(random, depth - 1) for _ in range(count)]
    if kind == "object":
        names = random.sample([name for name in NAMES if name.isascii()] + ["c"], count)
        return {name: random_value(random, depth - 1) for name in names}

    text = "".join(random.choices('abc-."/\\ 1😀', k=count))
    return random.choice([None, True, False, 0, 1, -7, 2.5, 14, 3e-05, "a", "b", text, text])
