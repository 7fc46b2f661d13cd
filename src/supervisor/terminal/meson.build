sources += files(
  'console.c',
  'prompt.c',
  'readers.c',
  'screen.c',
  'terminal.c',
)
