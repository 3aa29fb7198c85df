cli_sources = files(
  'address.c',
  'advice.c',
  'flags.c',
  'generate.c',
  'inspect.c',
  'main.c',
  'progress.c',
  'serve.c',
  'serve_settings.c',
  'startup.c',
  'template.c',
  'vllm.c',
)
