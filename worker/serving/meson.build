serving_sources = files(
  'catalogue.c',
  'drain.c',
  'exchange.c',
  'names.c',
  'reloader.c',
  'security.c',
)
