# Edits to XGrammar's source. The hash in requirements/xgrammar.txt pins the lines that they find,
# and a test in tests/e2e fails without any but the last two.

# A string with a length takes raw control characters, which are no JSON.
/^ \+builder_.AddCharacterClass({{'"', '"'}.*, true);$/ s/{{/{{0, 31}, {/

# It takes no escapes either. Without `maxLength`, it now does once it is long enough.
/int32_t body = Repeat(rule_name + "_characters"/ i\
if (spec.max_length == -1) return Sequence({ByteString("\\""),\
    Repeat(rule_name + "_least", character, spec.min_length, spec.min_length),\
    RuleRef(kBasicStringSub)});

# Backslashes are taken out of a schema's pattern. Ours describe the string as JSON writes it.
/RegexExpression(\*spec.pattern, .*json_string/ s/true)/false)/

# The state before a long repeat is merged with others, so that "/+\d{1,130}" takes "/12/1".
/::SimplifyEpsilon(/,/^}/ s/edge.IsExcludeToken()/& || edge.IsRepeatRef()/
/outgoing_distinct_count\[state\] = 1;/ a\
if (outgoing_row[0].min == FSMEdge::EdgeType::kRepeatRef) incoming_distinct_count[state] = 2;

# Forced text is measured for each drafted token, and that of `root ::= "a" root` never ends.
s/while (can_find_next_char)/while (can_find_next_char \&\& num_accepted_chars < 64)/

# This reads the whole grammar for each state. worker/constraints/xgrammar.cpp calls it once.
/PopulateRepeatInteriorBitsets(.*&generated_cache);/ d

# This cache would keep failures for ever, even a cancelled compile's. The worker has its own.
s/grammar_level_cache_.Get(StructuralTagKey{\(.*\)})/no_cache_compiler_.CompileStructuralTag(\1)/
