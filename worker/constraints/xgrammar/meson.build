xgrammar_folder = get_option('xgrammar')
xgrammar_wrapper = declare_dependency(sources: files('xgrammar_absent.c'))
xgrammar_link_args = []

if xgrammar_folder != ''
  add_languages('cpp', native: false)

  xgrammar_flags = ['-DXGRAMMAR_LOG_CUSTOMIZE=1', '-DXGRAMMAR_ENABLE_CPPTRACE=0']
  foreach folder : ['include', 'cpp', '3rdparty/picojson', '3rdparty/dlpack/include']
    xgrammar_flags += '-isystem' + xgrammar_folder / folder
  endforeach

  xgrammar = meson.get_compiler('cpp').find_library('xgrammar', dirs: xgrammar_folder, static: true)
  meter = static_library(
    'meter',
    'meter.cpp',
    override_options: ['cpp_std=c++17'],
    kwargs: internal_library,
  )
  xgrammar_wrapper = declare_dependency(
    link_with: static_library(
      'xgrammar_wrapper',
      ['bounded.cpp', 'xgrammar.cpp'],
      link_with: meter,
      cpp_args: xgrammar_flags + ['-Wno-missing-field-initializers'],
      dependencies: xgrammar,
      override_options: ['cpp_std=c++17'],
      kwargs: internal_library,
    ),
  )

  # operator new and operator delete go through meter.cpp. The wrapper's std::string stays private.
  xgrammar_link_args = [
    '-Wl,--wrap=_Znwm,--wrap=_ZdlPv,--wrap=_ZdlPvm',
    '-Wl,--exclude-libs,libxgrammar_wrapper.a:libxgrammar.a',
  ]

  install_data(
    xgrammar_folder / 'xgrammar-licenses.txt',
    install_dir: get_option('datadir') / 'doc/polylora',
  )
endif

grammars = declare_dependency(
  link_with: static_library(
    'grammars',
    ['grammar.c', 'slots.c'],
    dependencies: [cache, plumbing, xgrammar_wrapper],
    kwargs: internal_library,
  ),
  link_args: xgrammar_link_args,
  dependencies: [cache, plumbing],
)
