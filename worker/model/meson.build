model_sources = files(
  'model.c',
  'prompts.c',
  'report.c',
  'step_values.c',
)
