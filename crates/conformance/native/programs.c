/* Small C programs whose waits are inside glibc, or whose state is in the CPU. */
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HOUR = 3600, LINES = 100000 };

static long join(pthread_t thread) {
    void *result;
    pthread_join(thread, &result);
    return (long)result;
}

static void *put_b_under_the_lock(void *stream) {
    flockfile(stream);
    putc_unlocked('b', stream);
    funlockfile(stream);
    return NULL;
}

static void *put_b(void *stream) {
    fputs("b", stream);
    return NULL;
}

/* Holds a stream's lock for an hour against `rival`. Returns whether the holder wrote first. */
static long hold_against(void *(*rival)(void *)) {
    FILE *stream = tmpfile();
    pthread_t thread;
    flockfile(stream);
    pthread_create(&thread, NULL, rival, stream);
    sleep(HOUR);
    putc_unlocked('a', stream);
    funlockfile(stream);
    join(thread);
    rewind(stream);
    long in_order = getc(stream) == 'a' && getc(stream) == 'b';
    fclose(stream);
    return in_order;
}

long stream_lock_holder(void) { return hold_against(put_b_under_the_lock); }

long stream_lock_under_fputs(void) { return hold_against(put_b); }

static void *print_after_an_hour(void *stream) {
    sleep(HOUR);
    fprintf(stream, "%d\n", 42);
    fclose(stream);
    return NULL;
}

/* Returns the number that another thread prints to a pipe after an hour. */
long stream_reader_of_a_pipe(void) {
    int ends[2];
    char line[16] = "";
    pthread_t thread;
    if (pipe(ends)) return -1;
    FILE *input = fdopen(ends[0], "r");
    pthread_create(&thread, NULL, print_after_an_hour, fdopen(ends[1], "w"));
    if (!fgets(line, sizeof line, input)) return -1;
    join(thread);
    fclose(input);
    return atol(line);
}

static void *count_lines_after_an_hour(void *stream) {
    long lines = 0;
    sleep(HOUR);
    for (int byte; (byte = getc(stream)) != EOF;) lines += byte == '\n';
    fclose(stream);
    return (void *)lines;
}

/* Prints more than a pipe holds, and returns how many lines its late reader counted. */
long stream_writer_to_a_pipe(void) {
    int ends[2];
    pthread_t thread;
    if (pipe(ends)) return -1;
    FILE *output = fdopen(ends[1], "w");
    pthread_create(&thread, NULL, count_lines_after_an_hour, fdopen(ends[0], "r"));
    for (int line = 0; line < LINES; line++) fprintf(output, "%d\n", line);
    fclose(output);
    return join(thread);
}

static void *inherit_then_keep(void *mode) {
    volatile double one = 1, three = 3;
    long inherited = fegetround() == FE_TOWARDZERO;
    fesetround((long)mode);
    volatile double before = one / three;
    sleep(HOUR);
    return (void *)(inherited + (fegetround() == (long)mode) + (one / three == before));
}

/* Returns how many of seven checks find that a thread inherits its rounding mode and keeps it. */
long rounding_modes(void) {
    pthread_t up, down;
    fesetround(FE_TOWARDZERO);
    pthread_create(&up, NULL, inherit_then_keep, (void *)FE_UPWARD);
    pthread_create(&down, NULL, inherit_then_keep, (void *)FE_DOWNWARD);
    long passed = join(up) + join(down);
    passed += fegetround() == FE_TOWARDZERO;
    fesetround(FE_TONEAREST);
    return passed;
}

/* Optimised, the loop changes only memory: on x86-64 it is `lock sub` and `jne`. Returns 0. */
__attribute__((optimize("O2"))) long count_down_in_memory(void) {
    static long left = 20000000;
    while (__atomic_sub_fetch(&left, 1, __ATOMIC_SEQ_CST) != 0) {
    }
    return left;
}
