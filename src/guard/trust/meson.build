sources += files(
  'content.c',
  'held.c',
  'history.c',
  'history_log.c',
  'history_search.c',
  'index_marks.c',
  'object_reader.c',
  'settle.c',
  'store.c',
  'trust.c',
  'writers.c',
)
