#include "net/tls/openssl.h"

#include <dlfcn.h>

#define NEEDS "a login's `refresh`, secrets and request rules need OpenSSL 3"
#define CURE "(install libssl3, or openssl-libs)"

struct openssl ssl;

static void *find(void *library, const char *name, const char **missing)
{
    void *call = dlsym(library, name);

    if (!call)
        *missing = name;
    return call;
}

int openssl_load(struct error *error)
{
    void *library = dlopen("libssl.so.3", RTLD_NOW);
    const char *missing = NULL;

    if (!library)
        return fail(error, NEEDS ": %s " CURE, dlerror());
#define OPENSSL_FIND(name) ssl.name = find(library, #name, &missing);
    OPENSSL_CALLS(OPENSSL_FIND)
    if (missing)
        return fail(error, NEEDS ", and this libssl.so.3 has no %s " CURE, missing);
    if (!ssl.OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL))
        return fail(error, "cannot start OpenSSL: %s (check openssl.cnf)", openssl_reason());
    return 0;
}

const char *openssl_reason(void)
{
    const char *reason = ssl.ERR_reason_error_string(ssl.ERR_peek_error());

    ssl.ERR_clear_error();
    return reason ?: "the connection ended";
}
