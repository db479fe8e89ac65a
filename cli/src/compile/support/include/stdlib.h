/* For a compiler that has no C library: what our runtime defines of <stdlib.h>. */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void *malloc(size_t size);
void *aligned_alloc(size_t alignment, size_t size);
int posix_memalign(void **block, size_t alignment, size_t size);
void free(void *pointer);
void *calloc(size_t count, size_t size);
void *realloc(void *old, size_t size);
int abs(int value);
long labs(long value);
__attribute__((noreturn)) void abort(void);
__attribute__((noreturn)) void exit(int status);

#ifdef __cplusplus
}
#endif
