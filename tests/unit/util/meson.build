unit_tests += {'dir': files('dir.c'), 'resolve': files('resolve.c'), 'text': files('text.c')}
