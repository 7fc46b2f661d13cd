sources += files(
  'checkout.c',
  'deletions.c',
  'folder_tree.c',
  'hold.c',
  'journal.c',
  'leftovers.c',
  'links.c',
  'moves.c',
  'names.c',
  'removals.c',
  'repositories.c',
  'retention.c',
  'settings.c',
  'survey.c',
)
subdir('classifier')
subdir('trust')
