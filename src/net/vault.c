#include "net/vault.h"

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct vault *vault_map_as(int fd, size_t size, int access)
{
    struct vault *vault = mmap(NULL, size, access, MAP_SHARED, fd, 0);

    if (vault == MAP_FAILED)
        return NULL;
    if (madvise(vault, size, MADV_DONTDUMP) == 0 && madvise(vault, size, MADV_DONTFORK) == 0)
        return vault;
    munmap(vault, size);
    return NULL;
}

const struct vault *vault_map(int fd)
{
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);

    return size < 0 ? NULL : vault_map_as(fd, size, PROT_READ);
}

void vault_unmap(const struct vault **vault)
{
    if (*vault)
        munmap((void *)*vault, (*vault)->size);
    *vault = NULL;
}

uint64_t vault_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

struct mask vault_mask(const struct kept_secret *secret)
{
    return (struct mask){secret->value, secret->placeholder, secret->length};
}

uint64_t vault_serves(const struct vault *vault, const struct target *target)
{
    uint64_t served = 0;

    for (size_t i = 0; i < vault->host_count; i++) {
        struct vault_host host = vault->hosts[i];
        if (host.secret >= 0 &&
            policy_secret_serves(&(struct secret){.hosts = {&host.pattern, 1, 1}}, target))
            served |= UINT64_C(1) << host.secret;
    }
    return served;
}
