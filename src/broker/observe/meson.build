sources += files(
  'accesses.c',
  'causes.c',
  'clues.c',
  'errors.c',
  'explain.c',
  'local_ports.c',
  'watch.c',
)
