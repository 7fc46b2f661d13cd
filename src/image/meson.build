sources += files(
  'archive.c',
  'archive_child.c',
  'layer.c',
  'manifest.c',
  'progress.c',
  'pull.c',
  'reference.c',
  'root.c',
  'skopeo.c',
  'source.c',
  'store.c',
)
