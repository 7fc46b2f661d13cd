sources += files(
  'agents.c',
  'build_tools.c',
  'callers.c',
  'invocation.c',
  'json_text.c',
  'settings.c',
  'setup.c',
  'wiring.c',
  'work_trees.c',
)
