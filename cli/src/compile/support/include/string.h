/* For a compiler that has no C library: what our runtime defines of <string.h>. */
#pragma once
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
int memcmp(const void *left, const void *right, size_t size);
int bcmp(const void *left, const void *right, size_t size);
void *memchr(const void *in, int wanted, size_t size);
size_t strnlen(const char *text, size_t limit);
size_t strlen(const char *text);
int strncmp(const char *left, const char *right, size_t limit);
int strcmp(const char *left, const char *right);
char *stpcpy(char *to, const char *from);
char *strcpy(char *to, const char *from);
char *strncpy(char *to, const char *from, size_t size);
char *strncat(char *to, const char *from, size_t limit);
char *strcat(char *to, const char *from);
char *strchr(const char *text, int wanted);
char *strrchr(const char *text, int wanted);
char *strstr(const char *text, const char *wanted);
size_t strspn(const char *text, const char *set);
size_t strcspn(const char *text, const char *set);
char *strpbrk(const char *text, const char *set);
char *strdup(const char *text);

#ifdef __cplusplus
}
#endif
