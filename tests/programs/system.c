// `system MODE` does one of the things that a program may ask of its system, or may do wrong.
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "baremeter.h"

__attribute__((noinline)) static void crash(volatile int *pointer) {
    *pointer = 1; // The line of the crash.
}

__attribute__((noinline)) static long descend(long depth) {
    volatile char frame[1024];
    frame[0] = 1;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

static void *idle(void *argument) { return argument; }

static void files(const char *folder) {
    char text[64] = "", path[100];
    struct stat status;
    DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        printf("%s ", entry->d_name);
    snprintf(path, sizeof path, "%s/a.txt", folder);
    FILE *file = fopen(path, "a+");
    fputs(fgets(text, sizeof text, stdin), file);
    rewind(file);
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    rename(path, "b.txt");
    stat("b.txt", &status);
    printf("[%s] %ld %d %s %d\n", text, (long)status.st_size, access(path, F_OK), getenv("GREETING"), !fopen("secret", "r"));
}

static void regions(void) {
    BAREMETER_START("outer");
    for (int i = 0; i < 1000; i++) {
        BAREMETER_START("three nops");
        __asm__ volatile("nop; nop; nop");
        BAREMETER_STOP();
    }
    BAREMETER_STOP();
    BAREMETER_START("empty/1");
    BAREMETER_STOP();
}

#define MODE(name) if (!strcmp(argv[1], name))

int main(int argc, char **argv) {
    long number = argc > 2 ? atol(argv[2]) : 0;
    pthread_t thread;
    MODE("files") files(argv[2]);
    MODE("regions") regions();
    MODE("exit") return number;
    MODE("crash") crash((int *)number);
    MODE("strlen") return strlen((char *)number) > 1; // The line that calls the library.
    MODE("abort") abort();
    MODE("descend") return descend(number) != number;
    MODE("thread") pthread_create(&thread, NULL, idle, NULL);
    MODE("fork") return fork();
    MODE("socket") return !(socket(AF_UNIX, SOCK_STREAM, 0) == -1 && errno == ENOSYS);
    MODE("endless") for (;;);
    MODE("print") for (long i = 0; i < number; i++) putchar(i * 7 % 256);
    MODE("heap") {
        volatile char *heap = malloc(number << 20);
        for (long at = 0; at < number << 20; at += 4096)
            heap[at] = 1;
    }
    MODE("features") {
        unsigned long midr, dczid;
        __asm__("mrs %0, midr_el1; mrs %1, dczid_el0" : "=r"(midr), "=r"(dczid));
        printf("%lx %lx %lx %lx\n", getauxval(AT_HWCAP), getauxval(AT_HWCAP2), midr >> 4 & 0xfff, dczid);
    }
}
