// A whole Linux program. Build it as any other, after `baremeter header > baremeter.h`.
#include <stdio.h>
#include <stdlib.h>

#include "baremeter.h"

static int compare(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

int main(int argc, char **argv) {
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000;
    int *numbers = calloc(count + 1, sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = rand() % 10000;

    BAREMETER_START("sort");
    qsort(numbers, count, sizeof *numbers, compare);
    BAREMETER_STOP();

    printf("the median is %d\n", numbers[count / 2]);
}
