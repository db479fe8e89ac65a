/* Marks the regions of a program that `baremeter run` counts. Anywhere else the program just runs.
 *
 *     BAREMETER_START("sort");
 *     qsort(numbers, count, sizeof *numbers, compare);
 *     BAREMETER_STOP();
 *
 * Regions may be nested, and those with the same name add up. The compiler moves no access to memory
 * across a mark, but it may move work whose result stays in a register.
 */
#ifndef BAREMETER_H
#define BAREMETER_H

#if defined(__aarch64__) && defined(__linux__)

/* A mark is the system call getppid, which does no harm. Linux ignores the immediate of its SVC,
 * and baremeter knows a mark by that. */
#define BAREMETER_START(name) \
    do { \
        const char *baremeter_name_ = (name); \
        unsigned long baremeter_length_ = __builtin_strlen(baremeter_name_); \
        register const char *baremeter_x0_ __asm__("x0") = baremeter_name_; \
        register unsigned long baremeter_x1_ __asm__("x1") = baremeter_length_; \
        __asm__ __volatile__("mov x8, #173\n\tsvc #0xb001" \
                             : "+r"(baremeter_x0_) : "r"(baremeter_x1_) : "x8", "memory"); \
    } while (0)
#define BAREMETER_STOP() __asm__ __volatile__("mov x8, #173\n\tsvc #0xb002" : : : "x0", "x8", "memory")

#else

#define BAREMETER_START(name) ((void)(name))
#define BAREMETER_STOP() ((void)0)

#endif
#endif
