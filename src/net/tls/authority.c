#include "net/tls/authority.h"

#include "util/digest.h"

#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

/* A name that no host can have. */
#define NOBODY "sbx.invalid"

enum {
    DAY = 86400,
    VALID_DAYS = 390, /* some clients take no more than 398 */
    KEPT_LEAVES = 64,
    NAMES_MAX = 4 << 20,
};

struct extension {
    int kind;
    const char *value;
};

static X509 *authority;
static EVP_PKEY *authority_key, *leaf_key;
static struct leaf {
    struct target target;
    X509 *certificate;
} leaves[KEPT_LEAVES];

static bool add_extension(X509 *certificate, const struct extension *wanted)
{
    X509V3_CTX context;

    ssl.X509V3_set_ctx(&context, authority ?: certificate, certificate, NULL, NULL, 0);
    X509_EXTENSION *made = ssl.X509V3_EXT_conf_nid(NULL, &context, wanted->kind, wanted->value);
    bool is_added = made && ssl.X509_add_ext(certificate, made, -1);
    ssl.X509_EXTENSION_free(made);
    return is_added;
}

/* The first one is the authority's own. Strict clients want both key identifiers in each. */
static X509 *issue(const char *subject, EVP_PKEY *key, const struct extension *extensions)
{
    X509 *made = ssl.X509_new();
    uint64_t serial;
    bool is_good =
        made && getentropy(&serial, sizeof serial) == 0 &&
        ssl.X509_set_version(made, X509_VERSION_3) &&
        ssl.ASN1_INTEGER_set_uint64(ssl.X509_get_serialNumber(made), serial | 1) &&
        ssl.X509_gmtime_adj(ssl.X509_getm_notBefore(made), -DAY) &&
        ssl.X509_gmtime_adj(ssl.X509_getm_notAfter(made), (long)VALID_DAYS * DAY) &&
        ssl.X509_NAME_add_entry_by_txt(ssl.X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                       (const unsigned char *)subject, -1, -1, 0) &&
        ssl.X509_set_issuer_name(made, ssl.X509_get_subject_name(authority ?: made)) &&
        ssl.X509_set_pubkey(made, key) &&
        add_extension(made, &(struct extension){NID_subject_key_identifier, "hash"}) &&
        add_extension(made, &(struct extension){NID_authority_key_identifier, "keyid:always"});

    for (; is_good && extensions->value; extensions++)
        is_good = add_extension(made, extensions);
    if (is_good && ssl.X509_sign(made, authority_key, ssl.EVP_sha256()) > 0)
        return made;
    ssl.X509_free(made);
    return NULL;
}

static void add_address(struct buffer *out, const struct address *address, bool is_v4)
{
    char text[INET6_ADDRSTRLEN];

    buffer_add_string(out, inet_ntop(is_v4 ? AF_INET : AF_INET6,
                                     address->bytes + (is_v4 ? ADDRESS_V4_OFFSET / 8 : 0), text,
                                     sizeof text));
}

static void permit_block(struct buffer *out, const struct address *address, unsigned prefix)
{
    struct address ones;

    memset(&ones, 0xff, sizeof ones);
    ones = address_mask(&ones, prefix);
    buffer_add_string(out, ",permitted;IP:");
    add_address(out, address, address_is_v4(address));
    buffer_add_string(out, "/");
    add_address(out, &ones, address_is_v4(address));
}

/* A kind of name that no constraint mentions would be free, so each that clients match is there. */
static void constrain(const struct vault *vault, struct buffer *out)
{
    bool has_address = false;

    buffer_add_string(out, "critical,permitted;email:" NOBODY ",permitted;URI:" NOBODY
                           ",permitted;DNS:" NOBODY);
    for (size_t i = 0; i < vault->host_count; i++) {
        const struct host_pattern *host = &vault->hosts[i].pattern;
        has_address |= host->kind == HOSTS_BLOCK;
        if (host->kind != HOSTS_BLOCK) {
            buffer_format(out, ",permitted;DNS:%s", host->name);
            continue;
        }
        permit_block(out, &host->address, host->prefix);
        if (address_is_loopback(&host->address))
            buffer_add_string(out, ",permitted;DNS:localhost");
        if (host_pattern_is_localhost(host))
            permit_block(out, &LOOPBACK_6, ADDRESS_BITS);
    }
    if (!has_address)
        buffer_add_string(out, ",excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
}

int authority_make(const struct vault *vault, struct buffer *pem, struct error *error)
{
    char subject[32] = "sbx CA ", *text = NULL;
    BUFFER(names, NAMES_MAX);
    BIO *sink = ssl.BIO_new(ssl.BIO_s_mem());

    random_hex(subject + strlen(subject), 17);
    constrain(vault, &names);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_name_constraints, buffer_string(&names)},
        {0},
    };
    if (sink && !names.full && (authority_key = ssl.EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256")) &&
        (leaf_key = ssl.EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256")) &&
        (authority = issue(subject, authority_key, extensions)) &&
        ssl.PEM_write_bio_X509(sink, authority)) {
        long length = ssl.BIO_ctrl(sink, BIO_CTRL_INFO, 0, (void *)&text);
        buffer_add(pem, text, length);
    }
    ssl.BIO_free(sink);
    return pem->length ? 0 : fail(error, "cannot make a CA: %s", openssl_reason());
}

static X509 *issue_leaf(const struct target *target)
{
    BUFFER(names, (size_t)2 * HOST_TEXT_SIZE);

    buffer_format(&names, *target->name ? "DNS:%s" : "IP:%s", target->name);
    if (!*target->name) {
        add_address(&names, &target->address, address_is_v4(&target->address));
        if (address_is_loopback(&target->address))
            buffer_add_string(&names, ",DNS:localhost");
    }
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_alt_name, buffer_string(&names)},
        {0},
    };
    /* With no DNS name in the list, GnuTLS holds the subject to the constraints on names. */
    bool fits_subject = *target->name && strlen(target->name) <= ub_common_name;
    return issue(fits_subject ? target->name : NOBODY, leaf_key, extensions);
}

bool authority_certify(SSL *connection, const struct target *target)
{
    static size_t issued;
    struct leaf *leaf = leaves;

    while (leaf < leaves + KEPT_LEAVES &&
           !(leaf->certificate && target_same_host(&leaf->target, target)))
        leaf++;
    if (leaf == leaves + KEPT_LEAVES) {
        leaf = &leaves[issued++ % KEPT_LEAVES];
        ssl.X509_free(leaf->certificate);
        *leaf = (struct leaf){*target, issue_leaf(target)};
    }
    return leaf->certificate && ssl.SSL_use_certificate(connection, leaf->certificate) == 1 &&
           ssl.SSL_use_PrivateKey(connection, leaf_key) == 1;
}
