sources += files(
  'agents.c',
  'build_tools.c',
  'callers.c',
  'invocation.c',
  'json_text.c',
  'profile_options.c',
  'project_tools.c',
  'settings.c',
  'setup.c',
  'wiring.c',
  'work_trees.c',
)
