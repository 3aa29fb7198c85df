serving_sources = files(
  'catalogue.c',
  'discovery.c',
  'drain.c',
  'exchange.c',
  'names.c',
  'reloader.c',
  'security.c',
)
