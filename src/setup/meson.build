sources += files(
  'agent_folder.c',
  'agents.c',
  'anchor.c',
  'callers.c',
  'edits.c',
  'exports.c',
  'invocation.c',
  'settings_json.c',
  'settings_text.c',
  'wiring.c',
  'work_trees.c',
)
