sources += files(
  'baseline.c',
  'checkout.c',
  'deletions.c',
  'folder_tree.c',
  'inventory.c',
  'inventory_walk.c',
  'journal.c',
  'leftovers.c',
  'moves.c',
  'retention.c',
  'root_watch.c',
  'scan.c',
  'settings.c',
)
subdir('classifier')
subdir('trust')
