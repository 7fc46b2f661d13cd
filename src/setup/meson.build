sources += files(
  'agents.c',
  'callers.c',
  'invocation.c',
  'setup.c',
  'wiring.c',
  'work_trees.c',
)
