/* What looks like a secret, in files, commands and variables. All values are made up. */
#include "secret/secrets.h"
#include "unit.h"

#include <string.h>

#define RANDOM "Xq7Zr9Kp3Lm8Vb4Nc6Td1Hs5"
#define HEX "5f0c21aa9b7d4e3f8a6c1b2d3e4f5a6b"

static void check(enum secret_syntax syntax, const char *text, const char *expected)
{
    BUFFER(view, 1 << 16);
    BUFFER(again, 1 << 16);

    secrets_replace(text, syntax, "#", &view);
    assert_string_equal(buffer_string(&view), expected ?: text);
    /* A copy of a masked file holds no secret. */
    buffer_free(&view);
    secrets_replace(text, syntax, SECRET_FILLER, &view);
    secrets_replace(buffer_string(&view), syntax, "#", &again);
    assert_string_equal(buffer_string(&again), buffer_string(&view));
}

static void dotenv(const char *text, const char *expected)
{
    check(SYNTAX_DOTENV, text, expected);
}

static void settings(const char *text, const char *expected)
{
    check(SYNTAX_SETTINGS, text, expected);
}

static void shell(const char *text, const char *expected)
{
    check(SYNTAX_SHELL, text, expected);
}

static void argument(const char *previous, const char *text, const char *expected)
{
    BUFFER(view, 1 << 16);

    secrets_replace_in_argument(previous, text, "#", &view);
    assert_string_equal(buffer_string(&view), expected ?: text);
}

TEST(ordinary_settings_stay)
{
    dotenv("PORT=3000\nNODE_ENV=development\nAPP_NAME=\"My App\" # don't change\nEMPTY_KEY=\n",
           NULL);
    dotenv("AUTH_ENABLED=true\nTOKEN_TTL=3600\nJWT_EXPIRES_IN=1h\nMAX_TOKENS=4096\n", NULL);
    dotenv("AUTH_URL=https://id.example.com/a\nSESSION_DRIVER=file\nAUTHOR=me\n", NULL);
    dotenv("TLS_KEY=./certs/a.pem\nAPI_KEY=${OTHER}\nB_KEY=$OTHER\nC_KEY=\"$(pass c)\"\n", NULL);
    dotenv("GIT_COMMIT=" HEX "\nCACHE=/tmp/" RANDOM "\nIMAGE=a@sha256:" HEX "\n", NULL);
    dotenv("CA=\"-----BEGIN CERTIFICATE-----\n" RANDOM "\n-----END CERTIFICATE-----\"\n", NULL);
}

TEST(loopback_urls_and_public_names_stay_in_dotenv_files_only)
{
    dotenv("DATABASE_URL=postgres://me:pw@localhost:5432/app\nA_DSN=\"redis://:pw@[::1]\"\n", NULL);
    dotenv("VITE_API_KEY=" RANDOM "\nexport NEXT_PUBLIC_TOKEN='abc'\n", NULL);
    dotenv("A=postgres://me:pw@localhost.example.com/a",
           "A=postgres://me:#@localhost.example.com/a");
    dotenv("A=postgres://localhost:pw@example.com/a", "A=postgres://localhost:#@example.com/a");
    dotenv("VITE_A=\"open\nB_KEY=pw\n", "VITE_A=\"open\nB_KEY=#\n");
    shell("psql postgres://me:pw@localhost/a", "psql postgres://me:#@localhost/a");
}

TEST(a_secret_name_loses_its_whole_value)
{
    dotenv("DB_PASSWORD=a b#c  # note\n", "DB_PASSWORD=#  # note\n");
    dotenv("\xef\xbb\xbf"
           "export A_KEY = 'a b'\r\nB_KEY=\"a\\\"b\"\rPORT=1\r",
           "\xef\xbb\xbf"
           "export A_KEY = '#'\r\nB_KEY=\"#\"\rPORT=1\r");
    dotenv("A_KEY=\"one\ntwo\"\nB_KEY=one\\\ntwo\nC=3\n", "A_KEY=\"#\"\nB_KEY=#\nC=3\n");
    dotenv("A_KEY='it'\\''s'\nB_KEY=$ecret\nC_KEY=${A:-pw}\n", "A_KEY=#\nB_KEY=#\nC_KEY=#\n");
    dotenv("A_KEY=\"never closed\nB=2\n", "A_KEY=#");
    dotenv("#OLD_TOKEN=abc\n# password: abc\n", "#OLD_TOKEN=#\n# password: #\n");
    dotenv("DB_PASS=123456\nSLACK_WEBHOOK_URL=https://a.test/b\n",
           "DB_PASS=#\nSLACK_WEBHOOK_URL=#\n");
}

TEST(a_secret_under_a_plain_name_is_known_by_its_place_or_form)
{
    dotenv("A=mysql://me:p/w#@db.test/a?x=1", "A=mysql://me:#@db.test/a?x=1");
    dotenv("A=me:pw@tcp(db.test)/a", "A=me:#@tcp(db.test)/a");
    dotenv("A=https://a.test/?api_key=abc&page=2", "A=https://a.test/?api_key=#&page=2");
    dotenv("A=https://a.test/hooks/" RANDOM "/x", "A=https://a.test/hooks/#/x");
    dotenv("A=ghp_abcdefghijklmnopqrst\nB=" RANDOM "==\nC=\"" HEX "\"", "A=#\nB=#\nC=\"#\"");
    dotenv("A=\"Server=db;Password=a b\"\n", "A=\"Server=db;Password=#\"\n");
    dotenv("A='{\"private_key\": \"abc\", \"id\": 1}'", "A='{\"private_key\": \"#\", \"id\": 1}'");
    dotenv("A=-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nB=2",
           "A=#\nB=2");
}

TEST(package_managers_keep_their_registries)
{
    settings("@a:registry=http://localhost:1/@a\n//a.test/:_authToken=${NPM_TOKEN}\n", NULL);
    settings("always-auth=true\nnpmAuthToken: \"${TOKEN:-}\"\nsave-exact=true\n", NULL);
    settings("//localhost:1/:_authToken=abc\n_auth = YQ==\n",
             "//localhost:1/:_authToken=#\n_auth = #\n");
    settings("[pypi]\n  password = a #b\n    c\n  username = me\n",
             "[pypi]\n  password = #\n  username = me\n");
    settings("a:\n  npmAuthToken: abc\n  b: 1\n", "a:\n  npmAuthToken: #\n  b: 1\n");
    settings("a = { token = \"abc\", url = \"b\" }", "a = { token = \"#\", url = \"b\" }");
    settings("\"//a.test/:_authToken\" \"abc\"\n", "\"//a.test/:_authToken\" \"#\"\n");
    check(SYNTAX_NETRC, "machine a login b password\n c\n", "machine a login b password\n #\n");
}

TEST(a_script_keeps_all_but_its_secrets)
{
    shell("PGPASSWORD=x psql -h db; TOKEN='a b' make", "PGPASSWORD=# psql -h db; TOKEN='#' make");
    shell("curl -H 'Authorization: Bearer a.b' url", "curl -H 'Authorization: Bearer #' url");
    shell("curl -H \"Cookie: a=1; b=2\" -u me:pw url", "curl -H \"Cookie: #\" -u me:# url");
    shell("tool --token abc --password=\"a b\" go", "tool --token # --password=\"#\" go");
    shell("tool --token $(never closed", "tool --token #");
    shell("sh -c 'A_KEY=x make' && ls", "sh -c 'A_KEY=# make' && ls");
    shell("run -e \"A_KEY=a b\" image", "run -e \"A_KEY=#\" image");
    shell("curl -d '{\"password\":\"a b\"}' url", "curl -d '{\"password\":\"#\"}' url");
    shell("curl -d \"{\\\"password\\\":\\\"a b\\\"}\" url", "curl -d \"{\\\"password\\\":#\" url");
    shell("git show " HEX "; npm run auth:test; curl auth-api.test:443 -H \"Cookie: $C\"", NULL);
    shell("docker run -u 1000:1000 --password-stdin a; npm_config_update_notifier=0", NULL);
}

TEST(an_argument_is_read_with_the_one_before_it)
{
    argument("--password", "a b", "#");
    argument("-u", "me:pw", "me:#");
    argument("env", "A_KEY=a b", "A_KEY=#");
    argument("-H", "Authorization: Basic YQ==", "Authorization: Basic #");
    argument("-c", "A_KEY=a make", "A_KEY=# make");
    argument("--token=abc", "build", NULL);
    argument("--token", "--verbose", NULL);
}

TEST(each_spelling_of_a_password_or_key_is_found)
{
    dotenv("A=\"mysql://me:it's<@db.test/a?key=b&c=1\"", "A=\"mysql://me:#@db.test/a?key=#&c=1\"");
    dotenv("A=Server=db.test;Uid=me;Pwd=pw\nPWD=app\n", "A=Server=db.test;Uid=me;Pwd=#\nPWD=app\n");
    dotenv("A_KEY := pw\nB_KEY?=pw\nMAX_API_KEY=pw\n", "A_KEY := #\nB_KEY?=#\nMAX_API_KEY=#\n");
    dotenv("A=0x" HEX HEX "\nB=0x" HEX "12345678\n", "A=#\nB=0x" HEX "12345678\n");
    dotenv("SERVICE_ROLE=sb_secret_abcdefghijklmnopqrst", "SERVICE_ROLE=#");
    shell("curl -su me:pw --user=me:pw -H apikey:pw", "curl -su me:# --user=me:# -H apikey:#");
    shell("tool -token pw --user=me; f('http://a:b','c@d')",
          "tool -token # --user=me; f('http://a:b','c@d')");
    argument("-sSu", "me:pw", "me:#");
    argument("curl", "--user=me:pw", "--user=me:#");
}

TEST(the_ordinary_settings_of_frameworks_and_package_managers_stay)
{
    dotenv("AUTH_GUARD=web\nJWT_EXPIRE=30d\nJWT_ALG=HS256\nSESSION_COOKIE_AGE=600\n", NULL);
    dotenv("OAUTH_CLIENT_ID=app\nOAUTH_SCOPES=openid email\nA=mongodb://db/a?authSource=admin",
           NULL);
    dotenv("GOOGLE_APPLICATION_CREDENTIALS=config/a.json\nA_PASSWORD=/run/secrets/db\n", NULL);
    dotenv("MAILER_DSN=null://null\nDB_DSN=\"sqlite:///a.db\"\n", NULL);
    dotenv("# Get your API key: https://a.test/keys\n# A secret: `openssl rand -hex 32`\n", NULL);
    settings("cache-keys = [{ file = \"a\" }]\ntoken = \"$npm_token\"\n", NULL);
    settings("dependencies:\n  cookie: \"*\"\n  jsonwebtoken: ^9.0.0\n  next-auth: ~4.24\n", NULL);
    dotenv("A_DSN=redis://pw@a.test\nB_DSN=a://b?key=pw\nC_DSN=me/pw@a.test\n",
           "A_DSN=#\nB_DSN=a://b?key=#\nC_DSN=#\n");
    dotenv("# webhook: https://a.test/b\nA_KEY=$my_dog\nB_KEY=/Ab/c\n",
           "# webhook: #\nA_KEY=#\nB_KEY=#\n");
}

TEST(variables_follow_the_same_rule)
{
    assert_true(looks_secret("GH_TOKEN", "abc"));
    assert_true(looks_secret("A", "postgres://me:pw@localhost/a"));
    assert_true(looks_secret("A", HEX));
    assert_false(looks_secret("GITHUB_SHA", HEX));
    assert_false(looks_secret("PWD", "/home/me"));
    assert_false(looks_secret("CFLAGS", "-DMAX_TOKEN=5"));
    assert_false(looks_secret("npm_package_integrity", "sha512-" RANDOM "=="));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ordinary_settings_stay),
        cmocka_unit_test(loopback_urls_and_public_names_stay_in_dotenv_files_only),
        cmocka_unit_test(a_secret_name_loses_its_whole_value),
        cmocka_unit_test(a_secret_under_a_plain_name_is_known_by_its_place_or_form),
        cmocka_unit_test(package_managers_keep_their_registries),
        cmocka_unit_test(a_script_keeps_all_but_its_secrets),
        cmocka_unit_test(an_argument_is_read_with_the_one_before_it),
        cmocka_unit_test(each_spelling_of_a_password_or_key_is_found),
        cmocka_unit_test(the_ordinary_settings_of_frameworks_and_package_managers_stay),
        cmocka_unit_test(variables_follow_the_same_rule),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
