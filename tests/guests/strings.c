/* Holds the runtime's string functions to plain loops, at every short length and alignment.
   Each kernel returns the line of the first claim that is false, or 0. Compile it with -fno-builtin. */
#include <stddef.h>
#include <string.h>

#define CLAIM(holds) if (!(holds)) return __LINE__
#define EACH(name, end) for (size_t name = 0; name < (end); name++)

enum { ROOM = 640, REGION_SIZE = 64 << 20 };

void *memrchr(const void *, int, size_t);

static unsigned char pattern(size_t index) { return 1 + index * 7 % 251; }
static int sign(int number) { return (number > 0) - (number < 0); }

static void fill(volatile unsigned char *bytes, size_t size) {
    EACH(index, size) bytes[index] = pattern(index);
}

int moves(unsigned char *region) {
    static const int distances[] = {-200, -65, -64, -33, -17, -16, -1, 0, 1, 15, 16, 31, 32, 63, 64, 65, 200};
    EACH(size, 200) EACH(offset, 16) EACH(choice, sizeof distances / sizeof *distances) {
        size_t from = 208 + offset, to = from + distances[choice];
        fill(region, ROOM);
        CLAIM(memmove(region + to, region + from, size) == region + to);
        EACH(index, ROOM) CLAIM(region[index] == pattern(index - to < size ? index - to + from : index));
    }
    return 0;
}

int sets(unsigned char *region) {
    EACH(size, 270) EACH(start, 17) {
        fill(region, 320);
        CLAIM(memset(region + start, 0x1ff, size) == region + start);
        EACH(index, 320) CLAIM(region[index] == (index - start < size ? 0xff : pattern(index)));
    }
    return 0;
}

/* The strings end where the region does, or cross a page at different places. */
int comparisons(unsigned char *region) {
    EACH(size, 90) EACH(gap, 18) {
        unsigned char *left = region + REGION_SIZE - size - 1, *right = region + 4096 - 3 * gap;
        fill(left, size), fill(right, size);
        left[size] = right[size] = 0, right[size + 1] = 1;
        CLAIM(!memcmp(left, right, size + 1) && !strcmp((char *)left, (char *)right));
        CLAIM(!strncmp((char *)right, (char *)left, -1));
        EACH(at, size) {
            right[at] ^= 0x80;
            int order = sign(left[at] - right[at]);
            CLAIM(sign(memcmp(left, right, size)) == order && !memcmp(left, right, at));
            CLAIM(sign(strcmp((char *)right, (char *)left)) == -order);
            CLAIM(sign(strncmp((char *)left, (char *)right, at + 1)) == order && !strncmp((char *)left, (char *)right, at));
            right[at] ^= 0x80;
        }
    }
    return 0;
}

/* Each string lies at an end of the region, with NULs and the wanted byte just outside it. */
int searches(char *region) {
    EACH(size, 70) EACH(gap, 18) EACH(is_last, 2) {
        char *text = is_last ? region + REGION_SIZE - size - 1 - gap : region + gap;
        volatile char *around = is_last ? region + REGION_SIZE - 128 : region;
        EACH(index, 128) around[index] = index % 2 ? '\xee' : 0;
        EACH(index, size) ((volatile char *)text)[index] = 'a';
        text[size] = 0;
        CLAIM(strlen(text) == size && strnlen(text, size / 2) == size / 2 && strnlen(text, -1) == size);
        CLAIM(!memchr(text, 0xee, size) && !memrchr(text, 0xee, size) && !strchr(text, 0xee) && !strrchr(text, 0xee));
        CLAIM(strchr(text, 0) == text + size && strrchr(text, 0) == text + size);
        EACH(at, size) {
            text[at] = text[at / 2] = '\xee';
            CLAIM(memchr(text, 0xee, size) == text + at / 2 && strchr(text, 0xee) == text + at / 2);
            CLAIM(memrchr(text, 0xee, size) == text + at && strrchr(text, 0xee) == text + at);
            text[at] = text[at / 2] = 'a';
        }
    }
    return 0;
}
