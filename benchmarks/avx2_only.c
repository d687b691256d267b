/* Preloaded, this makes a newer x86 processor look like one with AVX2 only, to every library of a process.
 * ONNX Runtime has no setting for that. Linux turns each CPUID instruction into a signal, and the handler answers it. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define EXTENDED_FEATURES 7
#define AVX512_IN_EBX 0xdc230000u
#define AVX512_IN_ECX 0x00005842u
#define AVX512_AND_AMX_IN_EDX 0x03c0010cu

static const unsigned char CPUID_OPCODE[] = {0x0f, 0xa2};

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *cause, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (cause->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID_OPCODE, sizeof CPUID_OPCODE)) {
    signal(number, SIG_DFL); /* A real crash: it happens again on return. */
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], eax, ebx, ecx, edx;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  allow_cpuid(0);
  if (leaf == EXTENDED_FEATURES && subleaf == 0) {
    ebx &= ~AVX512_IN_EBX;
    ecx &= ~AVX512_IN_ECX;
    edx &= ~AVX512_AND_AMX_IN_EDX;
  } else if (leaf == EXTENDED_FEATURES) {
    eax = ebx = ecx = edx = 0; /* VNNI, bf16 and AVX10. */
  }
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += sizeof CPUID_OPCODE;
}

__attribute__((constructor)) static void start(void) {
  struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  sigaction(SIGSEGV, &action, NULL);
  if (allow_cpuid(0)) {
    fputs("Linux cannot intercept CPUID on this processor: /proc/cpuinfo has no cpuid_fault.\n", stderr);
    exit(1);
  }
}
