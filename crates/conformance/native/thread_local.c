/* A library whose thread-local variable is reached without the loader's help. */
static __thread int calls __attribute__((tls_model("initial-exec")));

int count_call(void) { return ++calls; }
