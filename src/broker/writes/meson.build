sources += files(
  'broker.c',
  'request.c',
  'shared_spec.c',
  'trees.c',
  'write_lock.c',
)
