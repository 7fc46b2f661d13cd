sources += files(
  'aliases.c',
  'classifier.c',
  'config.c',
  'content.c',
  'names.c',
  'obeyed.c',
  'repositories.c',
  'tree_view.c',
)
