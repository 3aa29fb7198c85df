chat_sources = files(
  'builtins.c',
  'characters.c',
  'expressions.c',
  'format.c',
  'jinja.c',
  'lexer.c',
  'operators.c',
  'parse_expressions.c',
  'parse_statements.c',
  'parser.c',
  'string_builtins.c',
  'values.c',
)
