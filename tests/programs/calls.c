// `calls MODE N` calls the functions of functions.S, or one that is left by longjmp.
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

void countdown(void), tail_call(void), recurse(long), pong(long);

static jmp_buf outside, inside;

__attribute__((noinline)) static void jump(jmp_buf to) { longjmp(to, 1); }

// Its first jump stays inside it. Every other call of it returns, and the rest jump out.
__attribute__((noinline)) void jumper(long round) {
    if (!_setjmp(inside))
        jump(inside);
    if (round % 2)
        jump(outside);
}

int main(int argc, char **argv) {
    long count = argc == 3 ? atol(argv[2]) : 0;
    if (count && !strcmp(argv[1], "repeat")) {
        for (long i = 0; i < count; i++)
            tail_call();
    } else if (count && !strcmp(argv[1], "deep")) {
        for (int i = 0; i < 3; i++) {
            recurse(count);
            pong(count);
        }
    } else {
        for (volatile long i = 0; i < count; i++)
            if (!_setjmp(outside))
                jumper(i);
    }
}
