sources += custom_target(
  'builtin-profiles',
  output: 'builtin.c',
  depfile: 'builtin.d',
  command: [find_program('embed.sh'), meson.project_source_root() / 'profiles', '@OUTPUT@', '@DEPFILE@'],
)
sources += files(
  'describe.c',
  'edit.c',
  'keys.c',
  'lexer.c',
  'load.c',
  'network.c',
  'paths.c',
  'quantity.c',
  'record.c',
  'remember.c',
  'reset.c',
  'secrets.c',
  'setting.c',
  'source.c',
  'spelling.c',
  'trust.c',
  'value.c',
)
subdir('registry')
