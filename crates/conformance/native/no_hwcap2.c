/* Preloaded, this hides the CPU features that AT_HWCAP2 announces: on x86-64, wrfsbase. */
#include <sys/auxv.h>

unsigned long __getauxval(unsigned long type);

unsigned long getauxval(unsigned long type) { return type == AT_HWCAP2 ? 0 : __getauxval(type); }
