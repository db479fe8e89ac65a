/* Loads that no cache can serve. It is a kernel, and with -DNATIVE a program for Valgrind. */

enum { BYTES = 64 << 20, LINE = 64 };

/* Loads from each line of the region in turn, so many times in all. */
void missing(const volatile char *region, long loads) {
    for (unsigned long offset = 0; loads > 0; loads--, offset = (offset + LINE) % BYTES) region[offset];
}

#ifdef NATIVE
long atol(const char *);
static char region[BYTES];

int main(int count, char **words) { missing(region, atol(words[1])); }
#endif
