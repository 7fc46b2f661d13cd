sources += files(
  'aliases.c',
  'classifier.c',
  'config.c',
  'content.c',
  'names.c',
  'obeyed.c',
  'repositories.c',
  'setup.c',
  'tree_view.c',
)
