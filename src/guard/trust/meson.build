sources += files(
  'content.c',
  'held.c',
  'index_marks.c',
  'store.c',
  'trust.c',
)
