/* Traps unless everything that a C kernel may use works, from the same state in every sample. */
#include <arm_neon.h>
#include <string.h>

static volatile int calls;
static char text[] = "abcdefghijklmnopqrs";
static const char *const volatile words[] = {"zero", "one"};

static void require(int holds) {
    if (!holds) __builtin_trap();
}

__attribute__((noinline)) static double half(volatile double x) { return x / 2; }

void check(char *region, long answer) {
    if (answer != ANSWER) __builtin_trap();
    require(++calls == 1 && text[0] == 'a' && words[1][1] == 'n');
    memset(region, 'x', 100);
    memcpy(region + 1, text, 19);
    memmove(region + 2, region + 1, 19);
    require(memcmp(region, "xaabcdefghijklmnopqrsx", 22) == 0 && region[99] == 'x');
    text[0] = '!';
    require(half(answer) == 21.0 && vaddvq_u8(vld1q_u8((uint8_t *)region + 32)) == (uint8_t)(16 * 'x'));
}
