text_library = static_library(
  'text',
  ['text_decoder.c', 'text_stream.c'],
  dependencies: common,
  kwargs: internal_library,
)
text = declare_dependency(link_with: text_library, dependencies: common)
