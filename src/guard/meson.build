sources += files(
  'checkout.c',
  'deletions.c',
  'folder_tree.c',
  'inventory.c',
  'journal.c',
  'leftovers.c',
  'moves.c',
  'removals.c',
  'retention.c',
  'root_watch.c',
  'scan.c',
  'settings.c',
  'survey.c',
)
subdir('classifier')
subdir('trust')
