sources += files(
  'granted_files.c',
  'oauth.c',
  'state_files.c',
  'sync.c',
)
