http_sources = files(
  'completion.c',
  'completion_objects.c',
  'inputs.c',
  'json.c',
  'logprobs.c',
  'metrics.c',
  'models.c',
  'parameters.c',
  'request.c',
  'routes.c',
  'server.c',
  'tokenizer.c',
)
