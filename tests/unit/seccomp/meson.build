unit_tests += {'filter': files('filter.c')}
