library_sources = files(
  'adapter_calls.c',
  'forward.c',
  'generate.c',
  'library.c',
  'text.c',
)
