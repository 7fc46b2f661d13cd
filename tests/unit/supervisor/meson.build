unit_tests += {'client': files('client.c')}
unit_tests += {'cure': files('cure.c')}
unit_tests += {'audit-budgets': files('budgets.c')}
unit_tests += {'gvisor-keys': files('features.c')}
