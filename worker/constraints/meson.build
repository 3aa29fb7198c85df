workspace = declare_dependency(
  link_with: static_library(
    'workspace',
    ['region.c', 'workspace.c'],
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

constraint_sources = files(
  'answer_rules.c',
  'answer_tag.c',
  'character_set.c',
  'grammars.c',
  'guide.c',
  'lexicon.c',
  'output_format.c',
  'pattern.c',
  'schema.c',
  'schema_logic.c',
  'schema_types.c',
  'tool_template.c',
  'tools.c',
)

constraints_library = static_library(
  'constraints',
  constraint_sources,
  dependencies: [engine, loader, grammars],
  kwargs: internal_library,
)
constraints = declare_dependency(
  link_with: constraints_library,
  dependencies: [engine, grammars, loader],
)
