schema_sources = files(
  'cases.c',
  'containers.c',
  'formulas.c',
  'keywords.c',
  'link.c',
  'references.c',
  'scalars.c',
  'schema.c',
  'subtraction.c',
  'table.c',
)
