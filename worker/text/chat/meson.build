chat = declare_dependency(
  link_with: static_library(
    'chat',
    [
      'call_ids.c',
      'chat_encoding.c',
      'chat_format.c',
      'chat_prompt.c',
      'end_tokens.c',
      'final_message.c',
      'fitting.c',
      'probe.c',
      'reasoning_fitting.c',
      'text_format.c',
      'tool_fitting.c',
      'tool_place.c',
      'turns.c',
      'wording.c',
    ],
    dependencies: [jinja, loader, text_output],
    kwargs: internal_library,
  ),
  dependencies: [jinja, loader, text_output],
)
