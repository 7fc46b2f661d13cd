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

# One static archive for each trust domain, with the archives that it may call. A folder adds its
# files to NAME_sources, or to `sources`: the supervisor's archive, which may call all of these.
domains = {
  'util': [],
  'executor': ['util'],
  'seccomp': ['util'],
  'parse': ['util'],
  'net': ['parse', 'util'],
  'rules': ['parse', 'util'],
  'proxy': ['net', 'parse', 'seccomp', 'util'],
  'tls': ['net', 'rules', 'parse', 'seccomp', 'util'],
  'resolver': ['net', 'parse', 'seccomp', 'util'],
}
foreach name, callable : domains
  set_variable(name + '_sources', [])
endforeach

sources = []
proxy_sources += files('netproxy.c')
rules_sources += files('policy.c')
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
  'image',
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

common = declare_dependency(include_directories: includes, dependencies: libraries)
archives = [static_library('core', sources, dependencies: common)]
foreach name, callable : domains
  archive = static_library(name, get_variable(name + '_sources'), dependencies: common)
  set_variable(name + '_archive', archive)
  archives += archive
endforeach
subdir('tests/domains')
core = declare_dependency(link_with: archives, dependencies: common)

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
