sources += files(
  'mailbox.c',
)
subdir('dial')
subdir('parse')
subdir('proxy')
subdir('tls')
