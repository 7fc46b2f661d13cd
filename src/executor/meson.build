sources += files(
  'box_command.c',
  'box_init.c',
  'box_leader.c',
  'command.c',
  'display.c',
  'landlock.c',
  'leader.c',
  'notify.c',
  'programs.c',
  'pty.c',
)
