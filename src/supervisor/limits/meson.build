sources += files(
  'cgroup.c',
  'output.c',
  'usage.c',
)
