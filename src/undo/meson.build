sources += files(
  'journal.c',
  'recorder.c',
  'state.c',
  'store.c',
  'table.c',
  'versions.c',
)
