chat_prompt_sources = files(
  'call_ids.c',
  'chat_prompt.c',
  'fitting.c',
  'probe.c',
  'tool_place.c',
  'turns.c',
  'wording.c',
)
