/* The benchmark's real program. It is a kernel, and with -DNATIVE a program for Valgrind. */

static void sift_down(unsigned *heap, long parent, long count) {
    for (long child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && heap[child] < heap[child + 1]) child++;
        if (heap[parent] >= heap[child]) return;
        unsigned larger = heap[child];
        heap[child] = heap[parent];
        heap[parent] = larger;
    }
}

/* Sorts so many pseudo-random integers, and returns the least. */
unsigned heapsort(unsigned *values, long count) {
    unsigned seed = 1;
    for (long i = 0; i < count; i++) values[i] = seed = seed * 1664525 + 1013904223;
    for (long i = count / 2; i-- > 0;) sift_down(values, i, count);
    while (--count > 0) {
        unsigned largest = values[0];
        values[0] = values[count];
        values[count] = largest;
        sift_down(values, 0, count);
    }
    return values[0];
}

#ifdef NATIVE
int printf(const char *, ...);
long atol(const char *);
static unsigned values[1 << 20];

int main(int count, char **words) { printf("%u\n", heapsort(values, atol(words[1]))); }
#endif
