sources += files(
  'discovery.c',
  'formats.c',
  'registry.c',
  'safety.c',
)
