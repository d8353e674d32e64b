/* Mooncake Transfer Engine registers all memory as remotely writable, and has no setting for it. The RDMA agent loads
 * this library first, so that Mooncake's calls come here. Every transfer of ours is a read, and needs no such right. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#define IBV_ACCESS_REMOTE_WRITE 2
#define IBV_ACCESS_REMOTE_ATOMIC 8
#define REMOTE_CHANGES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* It tells the agent that Mooncake has really chosen RDMA. */
_Atomic int kvstore_registrations;

void *ibv_reg_mr_iova2(void *domain, void *address, size_t size, uint64_t iova, unsigned access)
{
    __typeof__(ibv_reg_mr_iova2) *real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2");
    kvstore_registrations++;
    return real(domain, address, size, iova, access & ~REMOTE_CHANGES);
}

void *ibv_reg_mr(void *domain, void *address, size_t size, int access)
{
    return ibv_reg_mr_iova2(domain, address, size, (uintptr_t)address, access);
}
