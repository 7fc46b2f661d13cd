sources += files(
  'approve.c',
  'content.c',
  'held.c',
  'history.c',
  'history_log.c',
  'history_search.c',
  'index_marks.c',
  'skipped_hooks.c',
  'store.c',
  'trust.c',
)
