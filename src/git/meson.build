sources += files(
  'command.c',
  'config.c',
  'files.c',
  'index.c',
  'keys.c',
  'merge.c',
  'obeyed.c',
  'reachable.c',
  'repository.c',
  'settle.c',
  'staging.c',
  'user.c',
)
