sources += files(
  'git_settings.c',
  'journal.c',
  'recorder.c',
  'state.c',
  'store.c',
  'table.c',
  'versions.c',
)
