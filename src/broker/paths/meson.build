sources += files(
  'fifos.c',
  'inotify.c',
  'opens.c',
  'proc.c',
  'spellings.c',
  'status.c',
  'terminals.c',
  'translate.c',
)
