/* Values of `publish`: [HOST:]INSIDE, or auto. */
#pragma once

#include "policy.h"

int port_rule_parse(const char *text, struct port_rule *rule, struct error *error);
const char *port_rule_format(const struct port_rule *rule);
