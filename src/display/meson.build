sources += files('xwd.c')
