unit_tests += {'confined': files('confined.c'), 'dir': files('dir.c'), 'resolve': files('resolve.c'), 'text': files('text.c')}
