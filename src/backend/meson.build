sources += files(
  'client.c',
  'features.c',
  'program.c',
  'ruleset.c',
)
subdir('gvisor')
subdir('landlock')
subdir('namespace')
