/* C11 threads, which glibc implements without passing through the pthread symbols. */
#include "case.h"
#include <threads.h>
#include <time.h>

static const struct timespec brief = {0, 20000000};

static struct timespec in_seconds(int seconds) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    time.tv_sec += seconds;
    return time;
}

static tss_t slot;
static int destroyed;

static void destroy(void *value) {
    thrd_sleep(&brief, NULL);
    destroyed += *(int *)value;
}

static int store_and_return(void *value) {
    tss_set(slot, value);
    thrd_yield();
    return -7;
}

static int store_and_exit(void *value) {
    tss_set(slot, value);
    thrd_exit(9);
}

void c11_threads_and_storage(void) {
    static int one = 1;
    thrd_t thread;
    int result;
    SEE(tss_create(&slot, destroy));
    SEE(thrd_create(&thread, store_and_return, &one));
    SEE(thrd_equal(thread, thrd_current()));
    SEE(thrd_join(thread, &result));
    SEE(result);
    SEE(thrd_create(&thread, store_and_exit, &one));
    SEE(thrd_join(thread, &result));
    SEE(result);
    SEE(destroyed);
    SEE(tss_get(slot));
    SEE(thrd_sleep(&(struct timespec){0, -1}, NULL));
    SEE(thrd_create(&thread, store_and_return, NULL));
    SEE(thrd_detach(thread));
    conformance_settle();
}

static mtx_t mutex;
static cnd_t condition;
static int ready;

static int contend(void *unused) {
    (void)unused;
    struct timespec past = in_seconds(-1);
    SEE(mtx_trylock(&mutex));
    SEE(mtx_timedlock(&mutex, &past));
    SEE(mtx_lock(&mutex));
    ready = 1;
    cnd_broadcast(&condition);
    return mtx_unlock(&mutex);
}

void c11_mutexes_and_conditions(void) {
    thrd_t thread;
    struct timespec past = in_seconds(-1), distant = in_seconds(3600);
    SEE(mtx_init(&mutex, mtx_timed | mtx_recursive));
    SEE(cnd_init(&condition));
    SEE(mtx_lock(&mutex));
    SEE(mtx_lock(&mutex));
    SEE(mtx_unlock(&mutex));
    SEE(cnd_timedwait(&condition, &mutex, &past));
    SEE(cnd_signal(&condition));
    thrd_create(&thread, contend, NULL);
    conformance_settle();
    SEE(cnd_timedwait(&condition, &mutex, &distant));
    SEE(ready);
    SEE(mtx_unlock(&mutex));
    SEE(thrd_join(thread, NULL));
    cnd_destroy(&condition);
    mtx_destroy(&mutex);
}

static once_flag flag = ONCE_FLAG_INIT;
static int runs;

static void count_slowly(void) {
    thrd_sleep(&brief, NULL);
    runs++;
}

static int runs_after_once(void *unused) {
    (void)unused;
    call_once(&flag, count_slowly);
    return runs;
}

void c11_once(void) {
    thrd_t threads[3];
    int result;
    for (int i = 0; i < 3; i++) thrd_create(&threads[i], runs_after_once, NULL);
    for (int i = 0; i < 3; i++) {
        thrd_join(threads[i], &result);
        SEE(result);
    }
}
