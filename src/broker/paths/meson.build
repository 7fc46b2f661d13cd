sources += files(
  'fifos.c',
  'inotify.c',
  'opens.c',
  'proc.c',
  'programs.c',
  'redirect.c',
  'renamed.c',
  'spellings.c',
  'status.c',
  'terminals.c',
  'translate.c',
)
