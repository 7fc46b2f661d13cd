project(
  'sbx',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: [
    'c_std=gnu11',
    'buildtype=debugoptimized',
    'warning_level=2',
    'werror=true',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', language: 'c', native: true)
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DSBX_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-fcf-protection',
    '-Wconversion',
    '-Wno-sign-conversion',
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
  ),
  language: 'c',
)
# Fortify needs the optimiser, and hides calls from the sanitizers.
if get_option('optimization') != '0' and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')

includes = include_directories('.', 'src')
libraries = [dependency('threads')]
foreach name : ['libcap', 'jansson', 'hogweed', 'nettle', 'libutf8proc']
  libraries += dependency(name, static: get_option('embed'))
endforeach

# The TLS worker loads OpenSSL when a policy needs it, so it is not linked.
libraries += [
  dependency('openssl', version: '>=3').partial_dependency(compile_args: true, includes: true),
  cc.find_library('dl', required: false),
]

# Each folder adds its own files.
sources = files('netproxy.c', 'policy.c')
foreach folder : [
  'audit',
  'backend',
  'box',
  'broker',
  'cli',
  'display',
  'doctor',
  'executor',
  'git',
  'guard',
  'learn',
  'net',
  'plan',
  'policy',
  'seccomp',
  'secret',
  'serve',
  'setup',
  'supervisor',
  'undo',
  'util',
]
  subdir('src' / folder)
endforeach

core = declare_dependency(
  link_with: static_library('core', sources, include_directories: includes, dependencies: libraries),
  include_directories: includes,
  dependencies: libraries,
)

program = executable(get_option('name'), 'sbx.c', dependencies: core, install: true)
shell = get_option('name') + '-sh'
custom_target(
  shell,
  output: shell,
  command: ['ln', '-sf', get_option('name'), '@OUTPUT@'],
  depends: program,
  build_by_default: true,
)
install_symlink(shell, pointing_to: get_option('name'), install_dir: get_option('bindir'))
manual_pages = ['sbx.1', 'sbx-sh.1', 'sbx-profile.5']

subdir('packaging')
subdir('tests')
