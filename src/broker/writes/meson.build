sources += files(
  'broker.c',
  'request.c',
  'trees.c',
  'write_lock.c',
)
