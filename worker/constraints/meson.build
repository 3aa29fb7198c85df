workspace = declare_dependency(
  link_with: static_library(
    'workspace',
    ['region.c', 'words.c', 'workspace.c'],
    dependencies: common,
    kwargs: internal_library,
  ),
  dependencies: common,
)

cache = declare_dependency(
  link_with: static_library('cache', 'cache.c', dependencies: common, kwargs: internal_library),
  dependencies: common,
)

subdir('regular')
subdir('numbers')
subdir('xgrammar')
subdir('schema')
subdir('match')

matching_dependencies = [grammars, numbers, regular, text_output]
matching = declare_dependency(
  link_with: static_library(
    'matching',
    schema_sources + match_sources,
    dependencies: matching_dependencies,
    kwargs: internal_library,
  ),
  dependencies: matching_dependencies,
)

constraint_sources = files(
  'answer_frame.c',
  'answer_rules.c',
  'answer_syntax.c',
  'channel_frame.c',
  'output_format.c',
  'phrase_frame.c',
  'tools.c',
)

constraints_library = static_library(
  'constraints',
  constraint_sources,
  dependencies: [chat, engine, matching],
  kwargs: internal_library,
)
constraints = declare_dependency(
  link_with: constraints_library,
  dependencies: [chat, engine, matching],
)
