sources += files(
  'affinity.c',
  'cgroup.c',
  'cgroup_place.c',
  'memory.c',
  'meter.c',
  'output.c',
  'poller.c',
)
