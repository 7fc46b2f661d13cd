unit_tests += {'git': files('git.c'), 'classifier': files('classifier.c')}
