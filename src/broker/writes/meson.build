sources += files(
  'availability.c',
  'broker.c',
  'lookup.c',
  'perform.c',
  'program_lists.c',
  'request.c',
  'shared_spec.c',
  'thread.c',
  'trees.c',
  'write_lock.c',
)
