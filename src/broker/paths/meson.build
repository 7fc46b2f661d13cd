sources += files(
  'opens.c',
  'proc.c',
  'status.c',
  'translate.c',
)
