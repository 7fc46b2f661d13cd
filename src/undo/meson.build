sources += files(
  'changes.c',
  'git_settings.c',
  'guards.c',
  'history.c',
  'journal.c',
  'recorder.c',
  'restore.c',
  'state.c',
  'store.c',
  'table.c',
  'undo.c',
)
