project(
  'polylora',
  'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: [
    'c_std=c11',
    'buildtype=release',
    'debug=true',
    'b_ndebug=true',
    'warning_level=2',
  ],
)

compiler = meson.get_compiler('c')
root = include_directories('.')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPOLYLORA_VERSION="@0@"'.format(meson.project_version()),
  # The compiler must not fuse some multiply-adds and not others: rows would lose their bits.
  '-ffp-contract=off',
  '-fno-math-errno',
  compiler.get_supported_arguments(
    '-Wconversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-Wno-missing-braces', # protobuf-c's initialisers
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

internal_library = {
  'gnu_symbol_visibility': 'hidden',
  'include_directories': root,
  'implicit_include_directories': false,
}

subdir('common')
subdir('kernels')
subdir('scheduler')
subdir('loader')
subdir('worker/weights')
subdir('worker/forward')
subdir('worker/text/output')
subdir('worker/engine')

if not get_option('engine_only')
  subdir('proto')
  subdir('worker')
  executable('polylora', dependencies: [cli, gpu], install: true)
endif

if get_option('tests')
  subdir('tests/harness')
  subdir('bench')
  subdir('tests')
endif
