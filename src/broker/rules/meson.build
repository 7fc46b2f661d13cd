sources += files(
  'guarded_writes.c',
)
