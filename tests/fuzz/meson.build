# Without -Dfuzz, they are compiled but not linked, so that the linters still see them.
fuzzers = []
foreach name : [
  'adapter',
  'http',
  'model',
  'pattern',
  'relay',
  'reply',
  'safetensors',
  'schema',
  'template',
  'text',
  'tokenizer',
]
  fuzzers += build_target(
    'fuzz_' + name,
    'fuzz_@0@.c'.format(name),
    target_type: get_option('fuzz') ? 'executable' : 'static_library',
    link_args: '-fsanitize=fuzzer',
    c_args: fixtures,
    link_with: name == 'relay' ? rpc_library : http_library,
    dependencies: [name == 'reply' ? reply_rig : rig, gpu, regular] + http_dependencies,
    build_by_default: false,
  )
endforeach

alias_target('fuzzers', fuzzers)
