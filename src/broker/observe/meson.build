sources += files(
  'accesses.c',
  'causes.c',
  'explain.c',
  'watch.c',
)
