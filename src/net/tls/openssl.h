/*
 * OpenSSL 3, loaded by dlopen() in the TLS worker alone, since linking it would slow every start.
 * Calls read `ssl.SSL_new(...)`. Its macros cannot be used.
 */
#pragma once

#include "util/error.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

/* clang-format off */
#define OPENSSL_CALLS(X) \
    X(ASN1_INTEGER_set_uint64) X(BIO_ctrl) X(BIO_free) X(BIO_get_data) X(BIO_meth_new) \
    X(BIO_meth_set_ctrl) X(BIO_meth_set_write) X(BIO_new) X(BIO_new_mem_buf) X(BIO_new_socket) \
    X(BIO_s_mem) X(BIO_set_data) X(BIO_set_init) X(ERR_clear_error) X(ERR_peek_error) \
    X(ERR_reason_error_string) X(EVP_PKEY_Q_keygen) X(EVP_sha256) X(OPENSSL_init_ssl) \
    X(PEM_read_bio_X509_AUX) X(PEM_write_bio_X509) X(SSL_CTX_clear_options) X(SSL_CTX_ctrl) \
    X(SSL_CTX_get_cert_store) X(SSL_CTX_get_security_level) X(SSL_CTX_new) \
    X(SSL_CTX_set_alpn_protos) X(SSL_CTX_set_alpn_select_cb) X(SSL_CTX_set_ciphersuites) \
    X(SSL_CTX_set_default_read_buffer_len) X(SSL_CTX_set_num_tickets) X(SSL_CTX_set_options) \
    X(SSL_CTX_set_security_level) X(SSL_CTX_set_verify) X(SSL_ctrl) X(SSL_do_handshake) \
    X(SSL_free) X(SSL_get0_param) X(SSL_get0_peer_certificate) X(SSL_get_error) \
    X(SSL_get_servername) X(SSL_get_verify_result) X(SSL_is_server) X(SSL_new) X(SSL_read) \
    X(SSL_select_next_proto) X(SSL_set0_rbio) X(SSL_set0_wbio) X(SSL_set_accept_state) \
    X(SSL_set_connect_state) X(SSL_shutdown) X(SSL_use_PrivateKey) X(SSL_use_certificate) \
    X(SSL_write) X(TLS_method) X(X509V3_EXT_conf_nid) X(X509V3_set_ctx) X(X509_EXTENSION_free) \
    X(X509_NAME_add_entry_by_txt) X(X509_STORE_add_cert) X(X509_VERIFY_PARAM_set1_host) \
    X(X509_VERIFY_PARAM_set1_ip) X(X509_VERIFY_PARAM_set_flags) X(X509_VERIFY_PARAM_set_hostflags) \
    X(X509_add_ext) X(X509_free) X(X509_get_default_cert_dir) X(X509_get_default_cert_file) \
    X(X509_get_serialNumber) X(X509_get_subject_name) X(X509_getm_notAfter) X(X509_getm_notBefore) \
    X(X509_gmtime_adj) X(X509_new) X(X509_set_issuer_name) X(X509_set_pubkey) X(X509_set_version) \
    X(X509_sign) X(X509_verify_cert_error_string)
/* clang-format on */

#define OPENSSL_POINTER(name) __typeof__(name) *(name);
extern struct openssl {
    OPENSSL_CALLS(OPENSSL_POINTER)
} ssl;

int openssl_load(struct error *error);
/* Why the last call failed. It forgets the failure. */
const char *openssl_reason(void);
