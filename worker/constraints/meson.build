workspace = declare_dependency(
  link_with: static_library(
    'workspace',
    ['region.c', 'workspace.c'],
    dependencies: common,
    kwargs: internal_library,
  ),
  dependencies: common,
)

subdir('regular')
subdir('numbers')

constraint_sources = files(
  'answer_rules.c',
  'answer_tag.c',
  'character_set.c',
  'grammars.c',
  'guide.c',
  'lexicon.c',
  'output_format.c',
  'pattern.c',
  'schema.c',
  'schema_logic.c',
  'schema_types.c',
  'tool_template.c',
  'tools.c',
)

xgrammar_folder = get_option('xgrammar')
xgrammar_wrapper = declare_dependency(sources: files('xgrammar_absent.c'))

if xgrammar_folder != ''
  add_languages('cpp', native: false)

  xgrammar_flags = ['-DXGRAMMAR_LOG_CUSTOMIZE=1', '-DXGRAMMAR_ENABLE_CPPTRACE=0']
  foreach folder : ['include', 'cpp', '3rdparty/picojson', '3rdparty/dlpack/include']
    xgrammar_flags += '-isystem' + xgrammar_folder / folder
  endforeach

  xgrammar = meson.get_compiler('cpp').find_library('xgrammar', dirs: xgrammar_folder, static: true)
  xgrammar_wrapper = declare_dependency(
    link_with: static_library(
      'xgrammar_wrapper',
      ['xgrammar.cpp', 'xgrammar_parse.cpp'],
      cpp_args: xgrammar_flags + ['-Wno-missing-field-initializers'],
      dependencies: xgrammar,
      override_options: ['cpp_std=c++17'],
      kwargs: internal_library,
    ),
  )
  install_data(
    xgrammar_folder / 'xgrammar-licenses.txt',
    install_dir: get_option('datadir') / 'doc/polylora',
  )
endif

constraints_library = static_library(
  'constraints',
  constraint_sources,
  dependencies: [engine, loader, xgrammar_wrapper],
  kwargs: internal_library,
)
constraints = declare_dependency(link_with: constraints_library, dependencies: [engine, loader])
