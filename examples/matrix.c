/* Sums a matrix in two orders. Each global function is a kernel, and gets the 64 MiB test region. */
#include <stdint.h>

enum { N = 512 };

static uint32_t sum(const volatile uint32_t *cells, int outer_step, int inner_step) {
    uint32_t total = 0;
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) total += cells[i * outer_step + j * inner_step];
    return total;
}

uint32_t by_rows(uint32_t *region) { return sum(region, N, 1); }

uint32_t by_columns(uint32_t *region) { return sum(region, 1, N); }
