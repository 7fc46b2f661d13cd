sources += files(
  'granted_files.c',
  'state_files.c',
  'sync.c',
)
