unit_tests += {'cleanup': files('cleanup.c'), 'confined': files('confined.c'), 'dir': files('dir.c'), 'resolve': files('resolve.c'), 'text': files('text.c')}
