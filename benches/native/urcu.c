// liburcu with its read side inlined, as its manual advises for speed. Built once for each flavour.
#define _LGPL_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef QSBR
#include <urcu/urcu-qsbr.h>
#define URCU(name) urcu_qsbr_##name
#define PEER(name) peer_qsbr_##name
#define AFTER_READ urcu_qsbr_quiescent_state()
#else
#include <urcu/urcu-memb.h>
#define URCU(name) urcu_memb_##name
#define PEER(name) peer_memb_##name
#define AFTER_READ
#endif

struct value {
    uint64_t words[4];
};

static _Alignas(128) struct value *cell;

uint64_t PEER(read)(uint64_t block, bool (*again)(void *), void *context) {
    uint64_t sum = 0;
    URCU(register_thread)();
    while (again(context)) {
        for (uint64_t read = 0; read < block; read++) {
            URCU(read_lock)();
            sum += rcu_dereference(cell)->words[0];
            URCU(read_unlock)();
            AFTER_READ;
        }
    }
    URCU(unregister_thread)();
    return sum;
}

void PEER(synchronize)(void) { URCU(synchronize_rcu)(); }

void PEER(store)(void) {
    struct value *fresh = malloc(sizeof *fresh);
    *fresh = (struct value){{1}};
    struct value *old = rcu_xchg_pointer(&cell, fresh);
    URCU(synchronize_rcu)();
    free(old);
}
