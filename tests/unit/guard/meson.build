unit_tests += {'classifier': files('classifier.c')}
