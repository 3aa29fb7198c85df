text_library = static_library(
  'text',
  [
    'argument_reader.c',
    'call_format.c',
    'call_reader.c',
    'call_writer.c',
    'markers.c',
    'phrase.c',
    'reasoning.c',
    'reply.c',
    'reply_syntax.c',
    'text_decoder.c',
    'text_stream.c',
  ],
  dependencies: common,
  kwargs: internal_library,
)
text = declare_dependency(link_with: text_library, dependencies: common)
