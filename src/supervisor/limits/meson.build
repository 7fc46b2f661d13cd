sources += files(
  'cgroup.c',
  'output.c',
  'tail.c',
  'usage.c',
)
