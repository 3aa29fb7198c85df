text_output = declare_dependency(
  link_with: static_library(
    'text_output',
    [
      'argument_reader.c',
      'call_format.c',
      'call_reader.c',
      'call_writer.c',
      'channels.c',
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
  ),
  dependencies: common,
)
