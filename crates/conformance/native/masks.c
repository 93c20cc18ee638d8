/* The routes to a signal mask that pass neither sigprocmask nor pthread_sigmask. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include "case.h"
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

static volatile int handled;
static void count(int signal) { handled += signal != 0; }

static long own_mask(void) {
    sigset_t set;
    long bits;
    pthread_sigmask(SIG_BLOCK, NULL, &set);
    memcpy(&bits, &set, sizeof bits);
    return bits;
}

static void change(int how, int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(how, &set, NULL);
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

/* With this thread beside it, a thread's mask is not that of the whole process. */
static void start_a_thread_that_blocks_nothing(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
}

static void *write_a_line(void *fd) {
    usleep(10000);
    return (void *)write((long)fd, "7\n", 2);
}

/* Does each thing for which a bubble needs a signal: a wait inside libc, an inline system call and
   a read of the CPU's counter. */
static int use_every_trap(void) {
    int ends[2], number = 0;
    pthread_t writer;
    if (pipe(ends) != 0) return -1;
    pthread_create(&writer, NULL, write_a_line, (void *)(long)ends[1]);
    if (fscanf(fdopen(ends[0], "r"), "%d", &number) != 1) return -1;
    pthread_join(writer, NULL);
#ifdef __x86_64__
    long call = SYS_getpid;
    __asm__ volatile("syscall; rdtsc" : "+a"(call) : : "rcx", "r11", "rdx");
#endif
    return number;
}

void masks_from_the_older_functions(void) {
    start_a_thread_that_blocks_nothing();
    SEE(sigset(SIGUSR1, count) == SIG_DFL);
    SEE(sighold(SIGUSR1) + sighold(SIGURG) + sighold(SIGSYS) + sighold(SIGSEGV));
    SEE(sighold(33));
    SEE(gsignal(SIGUSR1) + handled);
    SEE(use_every_trap());
    SEE(own_mask());
    SEE(sigpause(SIGUSR1));
    SEE(handled);
    SEE(sigrelse(SIGURG));
    SEE(sigsetmask(~0));
    SEE(use_every_trap());
    SEE(raise(SIGUSR1) + handled);
    SEE(sigset(SIGUSR1, count) == SIG_HOLD);
    SEE(handled);
    SEE(sigsetmask(0));
    SEE(sigset(SIGUSR1, SIG_HOLD) == count);
    SEE(sigblock(1 << (SIGTRAP - 1)));
    SEE(siggetmask());
    SEE(raise(SIGUSR1) + sigignore(SIGUSR1) + sigrelse(SIGUSR1) + handled);
    SEE(ssignal(SIGUSR2, count) == SIG_DFL && sysv_signal(SIGUSR2, count) == count);
    SEE(raise(SIGUSR2) + handled);
    SEE(signal(SIGUSR2, SIG_DFL) == SIG_DFL);
}

void masks_from_jumps(void) {
    static sigjmp_buf open, closed, plain;
    sigset_t all;
    sigfillset(&all);
    start_a_thread_that_blocks_nothing();
    signal(SIGUSR1, count);
    if (sigsetjmp(open, 1) == 0) {
        change(SIG_BLOCK, SIGUSR1);
        SEE(raise(SIGUSR1) + handled);
        siglongjmp(open, 1);
    }
    SEE(handled);
    SEE(own_mask());

    pthread_sigmask(SIG_SETMASK, &all, NULL);
    if (sigsetjmp(closed, 1) == 0) {
        pthread_sigmask(SIG_UNBLOCK, &all, NULL);
        siglongjmp(closed, 1);
    }
    SEE(own_mask());
    SEE(use_every_trap());

    if (sigsetjmp(plain, 0) == 0) {
        change(SIG_UNBLOCK, SIGHUP);
        siglongjmp(plain, 1);
    }
    SEE(own_mask());
}

static ucontext_t caller, first, second;

static void take_two_turns(int a, int b, int c, int d, int e, int f, int g) {
    SEE(a + b + c + d + e + f + g);
    SEE(own_mask());
    SEE(raise(SIGUSR1) + handled);
    SEE(use_every_trap());
    swapcontext(&first, &caller);
    SEE(own_mask());
}

static void show_mask(void) {
    SEE(own_mask());
    SEE(use_every_trap());
}

static void prepare(ucontext_t *context, char *stack, size_t size, ucontext_t *link) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = size;
    context->uc_link = link;
}

void masks_from_contexts(void) {
    static char stacks[2][1 << 19];
    static volatile int rounds;
    start_a_thread_that_blocks_nothing();
    signal(SIGUSR1, count);
    change(SIG_BLOCK, SIGHUP);
    prepare(&first, stacks[0], sizeof stacks[0], &second);
    prepare(&second, stacks[1], sizeof stacks[1], &caller);
    SEE(sigismember(&first.uc_sigmask, SIGHUP));
    sigfillset(&first.uc_sigmask);
    sigaddset(&second.uc_sigmask, SIGSYS);
    sigaddset(&second.uc_sigmask, SIGSEGV);
    makecontext(&first, (void (*)(void))take_two_turns, 7, 1, 2, 3, 4, 5, 6, 7);
    makecontext(&second, show_mask, 0);
    SEE(swapcontext(&caller, &first));
    SEE(handled);
    SEE(own_mask());
    SEE(swapcontext(&caller, &first));
    SEE(own_mask());

    getcontext(&caller);
    SEE(own_mask());
    change(SIG_BLOCK, SIGUSR2);
    if (++rounds < 3) setcontext(&caller);
    SEE(rounds);
}

static void wait_and_change_the_mask(int signal, siginfo_t *info, void *context) {
    sigset_t *after = &((ucontext_t *)context)->uc_sigmask;
    SEE(signal == info->si_signo);
    SEE(own_mask());
    SEE(use_every_trap());
    SEE(sigismember(after, SIGHUP));
    sigaddset(after, SIGSYS);
}

static sigjmp_buf before_the_fault;
static void leave_the_fault(int signal) {
    SEE(own_mask());
    siglongjmp(before_the_fault, signal);
}

void masks_from_handlers(void) {
    struct sigaction action = {.sa_sigaction = wait_and_change_the_mask, .sa_flags = SA_SIGINFO};
    start_a_thread_that_blocks_nothing();
    sigfillset(&action.sa_mask);
    sigaction(SIGUSR1, &action, NULL);
    change(SIG_BLOCK, SIGHUP);
    raise(SIGUSR1);
    SEE(own_mask());
    SEE(use_every_trap());

    signal(SIGSEGV, leave_the_fault);
    for (volatile int round = 0; round < 2; round++) {
        int *volatile nowhere = NULL;
        if (sigsetjmp(before_the_fault, 1) == 0) *nowhere = 1;
        SEE(own_mask());
    }
    SEE(use_every_trap());
}

/* No function of glibc's would make this set, which has glibc's own signals in it too. */
void a_context_that_blocks_every_bit(void) {
    static char stack[1 << 19];
    prepare(&first, stack, sizeof stack, &caller);
    memset(&first.uc_sigmask, 0xFF, sizeof first.uc_sigmask);
    makecontext(&first, (void (*)(void))use_every_trap, 0);
    SEE(swapcontext(&caller, &first));
    SEE(own_mask());
}
