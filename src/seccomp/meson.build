filter_compile = executable(
  'filter-compile',
  'filter_compile.c',
  dependencies: dependency('libseccomp', version: '>=2.5', native: true),
  implicit_include_directories: false,
  native: true,
)
seccomp_sources += custom_target(
  output: 'filters.c',
  command: [filter_compile, host_machine.cpu_family(), '@OUTPUT@'],
)
seccomp_sources += files(
  'seccomp.c', 'socket_rules.c',
  'traps.c',
)
