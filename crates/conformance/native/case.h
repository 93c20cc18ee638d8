/* What the cases written in C use from the Rust side. */
#include <errno.h>

void conformance_record(const char *what, long value, int error);
void conformance_settle(void);

/* Adds an expression and its value, or errno if that is -1, to the transcript. */
#define SEE(expression)                                \
    do {                                               \
        long value = (long)(expression);               \
        conformance_record(#expression, value, errno); \
    } while (0)
