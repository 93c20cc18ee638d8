/* The functions of libc that start a thread or a process past every symbol. What they start reads
   the CPU's counter with every signal blocked, or with no handler, so it must inherit no trap. */
#include "case.h"
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <mqueue.h>
#include <netdb.h>
#include <pthread.h>
#include <pty.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <wordexp.h>

static sem_t notified;

static void block_everything_and_read_the_clock(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void notify(union sigval unused) {
    (void)unused;
    block_everything_and_read_the_clock();
    sem_post(&notified);
}

void threads_that_libc_starts(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notify};
    sem_init(&notified, 0, 0);

    static char buffer[4];
    static struct aiocb request = {.aio_buf = buffer, .aio_nbytes = 4, .aio_lio_opcode = LIO_READ};
    struct aiocb *requests[] = {&request};
    request.aio_fildes = open("/dev/zero", O_RDONLY);
    request.aio_sigevent.sigev_notify = SIGEV_NONE;
    SEE(lio_listio(LIO_NOWAIT, requests, 1, &event) + sem_wait(&notified));

    static struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
    static struct gaicb query = {.ar_name = "127.0.0.1", .ar_request = &hints};
    struct gaicb *queries[] = {&query};
    SEE(getaddrinfo_a(GAI_NOWAIT, queries, 1, &event) + sem_wait(&notified));

    char name[32];
    snprintf(name, sizeof name, "/starters-%d", getpid());
    mqd_t queue = mq_open(name, O_CREAT | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 1});
    mq_unlink(name);
    SEE(mq_notify(queue, &event) + mq_send(queue, "x", 1, 0));
    SEE(sem_wait(&notified));

    timer_t timer;
    SEE(timer_create(CLOCK_PROCESS_CPUTIME_ID, &event, &timer));
    SEE(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL));
    while (sem_trywait(&notified) != 0) getppid();
}

static int status_of_a_program_in(pid_t child) {
    int status = -1;
    if (child == 0) {
        block_everything_and_read_the_clock();
        _exit(system("exit 3") >> 8);
    }
    waitpid(child, &status, 0);
    return status;
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

/* A child gets the mask of the thread that starts it, whatever other threads block. */
static int status_with_a_mask_of_its_own(void) {
    pthread_t other;
    sigset_t set;
    pthread_create(&other, NULL, idle, NULL);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &set, NULL);
    return system("exec grep -q '^SigBlk:.0*200$' /proc/self/status");
}

void processes_that_libc_starts(void) {
    /* The first command is slow enough for the wait to be taken over before the second starts. */
    wordexp_t words;
    SEE(wordexp("$(sleep 0.05; echo a) $(echo b c)", &words, 0));
    SEE(words.we_wordc);
    SEE(system("exit 1"));
    SEE(pclose(popen("exit 2", "r")));
    SEE(status_with_a_mask_of_its_own());
    int terminal;
    SEE(status_of_a_program_in(forkpty(&terminal, NULL, NULL, NULL)));
    pid_t (*bare_fork)(void) = (pid_t(*)(void))dlsym(RTLD_DEFAULT, "_Fork");
    pid_t child = bare_fork ? bare_fork() : -1;
    /* glibc has it from 2.34 on. */
    SEE(status_of_a_program_in(child >= 0 ? child : fork()));
}
