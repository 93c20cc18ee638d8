// A library that a test loads late, and that goes past libc.

#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>

static uint64_t counter(void) {
#ifdef __aarch64__
  uint64_t ticks;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#else
  return __builtin_ia32_rdtsc();
#endif
}

static void sleep_inline(const struct timespec *request) {
#ifdef __aarch64__
  register long number __asm__("x8") = SYS_nanosleep, first __asm__("x0") = (long)request,
                       second __asm__("x1") = 0;
  __asm__ volatile("svc 0" : "+r"(first) : "r"(number), "r"(second) : "memory");
#else
  long number = SYS_nanosleep;
  __asm__ volatile("syscall" : "+a"(number) : "D"(request), "S"(0L) : "rcx", "r11", "memory");
#endif
}

// Returns the ticks of the counter that an hour's sleep takes.
uint64_t ticks_in_an_hour(void) {
  uint64_t before = counter();
  sleep_inline(&(struct timespec){.tv_sec = 3600});
  return counter() - before;
}
