/* Thread exit, cancellation and long jumps, which must not cross Rust frames. */
#include "case.h"
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

/* The digits of the steps taken so far, in order. */
static long steps;

static void step(void *digit) {
    usleep(1000);
    steps = steps * 10 + (long)digit;
}

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, (void *)argument);
    conformance_settle();
    return thread;
}

static void *result_of(pthread_t thread) {
    void *result = NULL;
    pthread_join(thread, &result);
    return result;
}

static int cancels(pthread_t thread) {
    return pthread_cancel(thread) == 0 && result_of(thread) == PTHREAD_CANCELED;
}

static void *exit_with(void *result) {
    pthread_key_t key;
    pthread_key_create(&key, step);
    pthread_setspecific(key, (void *)3);
    pthread_cleanup_push(step, (void *)2);
    pthread_cleanup_push(step, (void *)1);
    pthread_exit(result);
    pthread_cleanup_pop(0);
    pthread_cleanup_pop(0);
}

void exit_runs_cleanups_then_destructors(void) {
    SEE(result_of(start(exit_with, 42)));
    SEE(steps);
    SEE(result_of(start(exit_with, 43)));
    SEE(steps);
}

enum point { SLEEP, PAUSE, READ, RECV, POLL, SELECT, EPOLL, SEMAPHORE, SIGWAIT, JOIN, POINTS };

static void *block_at(void *point) {
    int ends[2];
    char byte;
    sem_t semaphore;
    sigset_t none;
    struct epoll_event event;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    sem_init(&semaphore, 0, 0);
    sigemptyset(&none);
    pthread_cleanup_push(step, (void *)1);
    switch ((long)point) {
    case SLEEP: sleep(3600); break;
    case PAUSE: pause(); break;
    case READ: read(ends[0], &byte, 1); break;
    case RECV: recv(ends[0], &byte, 1, 0); break;
    case POLL: poll(NULL, 0, -1); break;
    case SELECT: select(0, NULL, NULL, NULL, NULL); break;
    case EPOLL: epoll_wait(epoll_create1(0), &event, 1, -1); break;
    case SEMAPHORE: sem_wait(&semaphore); break;
    case SIGWAIT: sigwaitinfo(&none, NULL); break;
    case JOIN: {
        pthread_t sleeper;
        pthread_create(&sleeper, NULL, block_at, (void *)PAUSE);
        pthread_join(sleeper, NULL);
    }
    }
    pthread_cleanup_pop(0);
    return NULL;
}

void cancel_at_each_point(void) {
    for (long point = 0; point < POINTS; point++) {
        SEE(cancels(start(block_at, point)));
        SEE(steps);
    }
}

static sem_t go;

static void *put_off_cancellation(void *unused) {
    int old;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &old);
    sem_wait(&go);
    step((void *)1);
    pthread_setcancelstate(old, &old);
    steps = steps * 10 + 2;
    pthread_testcancel();
    steps = 0;
    return unused;
}

void cancel_while_disabled(void) {
    sem_init(&go, 0, 0);
    pthread_t thread = start(put_off_cancellation, 0);
    SEE(pthread_cancel(thread));
    conformance_settle();
    SEE(steps);
    sem_post(&go);
    SEE(result_of(thread) == PTHREAD_CANCELED);
    SEE(steps);
}

static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;

static void unlock(void *unused) {
    (void)unused;
    steps = 100 + pthread_mutex_unlock(&mutex);
}

static void *wait_for_good(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_cleanup_push(unlock, unused);
    for (;;) pthread_cond_wait(&condition, &mutex);
    pthread_cleanup_pop(0);
    return NULL;
}

void cancel_in_a_condition_wait(void) {
    SEE(cancels(start(wait_for_good, 0)));
    SEE(steps);
    SEE(pthread_mutex_trylock(&mutex));
    SEE(pthread_cond_destroy(&condition));
}

static void *lock_cancellably(void *unused) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    pthread_mutex_lock(&mutex);
    return unused;
}

void cancel_asynchronously(void) {
    pthread_mutex_lock(&mutex);
    SEE(cancels(start(lock_cancellably, 0)));
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void pause_the_first_time(void) {
    if (steps++ == 0) pause();
}

static void *run_once(void *unused) {
    pthread_once(&once, pause_the_first_time);
    return unused;
}

void cancelled_once_runs_again(void) {
    pthread_t first = start(run_once, 0), second = start(run_once, 0);
    SEE(cancels(first));
    SEE(result_of(second));
    SEE(steps);
}

static sigjmp_buf escape;

static void leave(int signal) { siglongjmp(escape, signal); }

/* The old way to put a timeout on a call. */
void jump_out_of_a_handler(void) {
    int ends[2];
    char byte;
    pipe(ends);
    signal(SIGALRM, leave);
    for (volatile int round = 0; round < 2; round++) {
        int caught = sigsetjmp(escape, 1);
        if (caught == 0) {
            ualarm(20000, 0);
            read(ends[0], &byte, 1);
        }
        SEE(caught);
        SEE(usleep(1000));
    }
}
