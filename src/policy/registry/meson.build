sources += files(
  'formats.c',
  'inquiry.c',
  'registry.c',
  'safety.c',
  'statements.c',
)
