subdir('chat')
subdir('tokenizer')

loader_dependencies = [
  common,
  dependency('jansson', version: '>=2.14'),
  dependency('libcrypto'),
  dependency('libpcre2-8'),
  dependency('liburing', include_type: 'system'),
  dependency('libutf8proc'),
]

loader_library = static_library(
  'loader',
  [
    'adapter_config.c',
    'adapter_digest.c',
    'adapter_files.c',
    'adapter_keys.c',
    'adapter_roots.c',
    'adapter_targets.c',
    'adapter_tensors.c',
    'end_tokens.c',
    'family.c',
    'file.c',
    'file_changes.c',
    'hash.c',
    'hub.c',
    'invocation.c',
    'json.c',
    'json_file.c',
    'json_memory.c',
    'long_numbers.c',
    'model_config.c',
    'model_digest.c',
    'model_files.c',
    'model_name.c',
    'modules.c',
    'packed.c',
    'packed_rows.c',
    'path_expansion.c',
    'quantization.c',
    'reader.c',
    'regex.c',
    'rope.c',
    'safetensors.c',
    'shards.c',
    'text_files.c',
    'text_format.c',
  ],
  chat_sources,
  tokenizer_sources,
  dependencies: loader_dependencies,
  kwargs: internal_library,
)

loader = declare_dependency(link_with: loader_library, dependencies: loader_dependencies)
