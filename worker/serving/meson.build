serving_sources = files(
  'budget.c',
  'catalogue.c',
  'discovery.c',
  'drain.c',
  'exchange.c',
  'listeners.c',
  'names.c',
  'reloader.c',
  'secrets.c',
  'security.c',
  'sizing.c',
)
