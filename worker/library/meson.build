library_sources = files(
  'adapters.c',
  'forward.c',
  'generate.c',
  'library.c',
  'text.c',
)
