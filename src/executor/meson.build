executor_sources += files(
  'command.c',
  'exec_spec.c',
  'executor.c',
  'processes.c',
  'programs.c',
  'pty.c',
  'stream.c',
  'tracer.c',
)

# All that the static program has besides. It is compiled apart, since no sanitizer links statically.
program_sources = executor_sources + files('files.c', 'main.c')
foreach name : [
  'arena',
  'buffer',
  'channel',
  'connection',
  'dir',
  'error',
  'executable',
  'fd',
  'landlock',
  'loop',
  'pack',
  'path',
  'process_list',
  'program',
  'resolve',
  'strict_stat',
  'title',
]
  program_sources += files('..' / 'util' / name + '.c')
endforeach
executor_program = executable(
  'executor',
  program_sources,
  include_directories: includes,
  c_args: ['-fno-sanitize=all', '-ffunction-sections'] + cc.get_supported_arguments('-fno-sanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,stack-depth,pc-table'),
  link_args: ['-static-pie', '-s', '-Wl,--gc-sections'],
  override_options: ['b_sanitize=none', 'b_coverage=false'],
)
sources += custom_target(
  input: executor_program,
  output: 'program.c',
  command: [find_program('embed.sh'), '@INPUT@', '@OUTPUT@'],
)
