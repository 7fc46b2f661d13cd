/* The diagnosis of hosts that a test cannot make. */
#include "unit.h"

#include "doctor/cure.h"

#include <errno.h>
#include <string.h>

static const struct feature user = {FEATURE_USER_NAMESPACE, "CONFIG_USER_NS", "user", 0},
                            network = {FEATURE_NAMESPACE, "CONFIG_NET_NS", "net", 0},
                            capabilities = {.kind = FEATURE_CAPABILITIES},
                            mounts = {.kind = FEATURE_MOUNT}, proc = {.kind = FEATURE_PROC},
                            landlock = {FEATURE_LANDLOCK, "CONFIG_X", NULL, LINUX(6, 2)},
                            processes = {.kind = FEATURE_PROCESS_LIMIT, .since = LINUX(6, 14)},
                            step = {.kind = FEATURE_STEP};

static struct cure find(const struct feature *feature, int code, struct host_info host)
{
    if (!host.release) {
        host.release = "6.8.0-31-generic";
        host.kernel = LINUX(6, 8);
    }
    if (!host.program)
        host.program = "/opt/bin/sbx";
    return cure_find(feature, code, &host);
}

#define FIND(feature, code, ...) find(&(feature), code, (struct host_info){__VA_ARGS__})

static void expect(struct cure cure, const char *id, const char *part)
{
    const char *text = cure_text(&cure);

    assert_string_equal(cure.id ? cure.id : "none", id);
    if (!text || !strstr(text, part))
        fail_msg("no '%s' in '%s'", part, text ? text : "");
}

TEST(a_sysctl_is_blamed_only_for_its_own_namespace_and_errno)
{
    const string_list net = {(const char *[]){"net"}, 1, 1};

    expect(FIND(network, ENOSPC, .zero_limits = net), "namespaces-off", "max_net_namespaces = ");
    expect(FIND(user, ENOSPC, .zero_limits = net), "namespaces-used-up", "max_user_namespaces = ");
    expect(FIND(user, EPERM, .userns_clone_off = true, .under_seccomp = true), "userns-clone-off",
           "'kernel.unprivileged_userns_clone = 1'");
    expect(FIND(mounts, EPERM, .userns_clone_off = true), "refused", "journalctl");
}

TEST(ubuntu_gets_a_profile_for_the_binary_at_hand)
{
    const char *profile = "\"/opt/bin/sbx\" flags=(unconfined) {' '  userns,' '}' | sudo tee";

    expect(FIND(capabilities, EPERM, .apparmor_restricts = true), "apparmor-userns", profile);
    expect(FIND(capabilities, EACCES, .apparmor_restricts = true), "apparmor-userns", profile);
    expect(FIND(user, EACCES, .apparmor_restricts = true), "apparmor-userns", profile);
    expect(FIND(capabilities, EPERM, .apparmor_restricts = true, .under_seccomp = true,
                .container = CONTAINER_DOCKER),
           "apparmor-userns", "on the container's host");
}

TEST(a_path_cannot_break_out_of_the_profile_or_the_command)
{
    expect(FIND(capabilities, EPERM, .apparmor_restricts = true, .program = "/a b/'\"*\n$/sbx"),
           "apparmor-userns", "\"/a\\x20b/\\x27\\x22\\x2a\\x0a\\x24/sbx\"");
}

TEST(docker_on_ubuntu_is_told_of_every_wall_that_is_left)
{
    struct host_info docker = {.container = CONTAINER_DOCKER,
                               .under_seccomp = true,
                               .apparmor_restricts = true,
                               .apparmor_profile = "docker-default",
                               .proc_mask = "/proc/kcore"};

    expect(find(&user, EPERM, docker), "seccomp-filter",
           "`docker run`: --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
           "--security-opt systempaths=unconfined");
    expect(find(&mounts, EACCES, docker), "apparmor-confined", "run`: --security-opt apparmor=");
    expect(find(&proc, EPERM, docker), "masked-proc", "run`: --security-opt systempaths=");
    docker.apparmor_profile = NULL;
    expect(find(&user, EPERM, docker), "seccomp-filter",
           "seccomp=unconfined --security-opt systempaths=");
}

TEST(each_engine_is_told_in_its_own_words)
{
    expect(FIND(proc, EPERM, .proc_mask = "/proc/kcore", .container = CONTAINER_PODMAN),
           "masked-proc", "`podman run`: --security-opt unmask=ALL");
    expect(FIND(proc, EPERM, .proc_mask = "/proc/kcore", .container = CONTAINER_KUBERNETES),
           "masked-proc", "procMount: Unmasked");
}

TEST(wsl_is_converted_or_updated)
{
    expect(FIND(user, EINVAL, .release = "4.4.0-19041-Microsoft", .kernel = LINUX(4, 4)), "wsl-1",
           "wsl --set-version NAME 2");
    expect(FIND(mounts, ENOSYS, .release = "5.10.16.3-microsoft-standard-WSL2",
                .kernel = LINUX(5, 10)),
           "old-kernel", "wsl --update");
}

TEST(a_kernel_is_too_old_or_built_without_a_feature_or_has_it_off)
{
    expect(FIND(mounts, ENOSYS, .release = "5.4.0", .kernel = LINUX(5, 4)), "old-kernel", "5.15");
    expect(FIND(landlock, 0, .release = "6.1.0", .kernel = LINUX(6, 1)), "old-kernel", "6.2");
    expect(FIND(landlock, EOPNOTSUPP, 0), "landlock-off", "lsm=landlock");
    expect(FIND(user, EINVAL, 0), "not-built", "CONFIG_USER_NS=y");
    expect(FIND(processes, 0, .is_root = true), "old-kernel", "as an ordinary user");
}

TEST(what_the_facts_do_not_explain_gets_no_cure)
{
    assert_null(FIND(processes, 0, .is_root = false).id);
    assert_null(FIND(user, ENOMEM, .under_seccomp = true, .apparmor_restricts = true).id);
    assert_null(FIND(step, EPERM, .under_seccomp = true).id);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sysctl_is_blamed_only_for_its_own_namespace_and_errno),
        cmocka_unit_test(ubuntu_gets_a_profile_for_the_binary_at_hand),
        cmocka_unit_test(a_path_cannot_break_out_of_the_profile_or_the_command),
        cmocka_unit_test(docker_on_ubuntu_is_told_of_every_wall_that_is_left),
        cmocka_unit_test(each_engine_is_told_in_its_own_words),
        cmocka_unit_test(wsl_is_converted_or_updated),
        cmocka_unit_test(a_kernel_is_too_old_or_built_without_a_feature_or_has_it_off),
        cmocka_unit_test(what_the_facts_do_not_explain_gets_no_cure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
