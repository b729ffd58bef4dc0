// A C program as the host of the shared library: `host LIBRARY CASE`. `run` sets up each case's surroundings.

#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/stress/host.h"

// A layer of this side takes 256 KiB, and its product with this many rows is shared among threads.
enum { SIDE = 256, ROWS = 40, MIB = 1 << 20 };

static void use_new_layer(int seed, int rows, int skew) {
  const layer own = new_layer(SIDE, SIDE + seed % 3, seed, skew);
  CHECK(try_layer(&own, rows, ZENDNNL_STORAGE_PLAIN, NULL) == ZENDNNL_OK);
  CHECK(try_layer(&own, rows, ZENDNNL_STORAGE_CONSTANT, NULL) == ZENDNNL_OK);
  free(own.memory);
}

static layer shared_layers[6];
static zendnnl_weights* shared_handle;

static void* share_and_free(void* number) {
  for (int turn = 0; turn < 12; ++turn) {
    const int seed = (intptr_t)number * 100 + turn;
    const layer* const shared = &shared_layers[seed % 6];
    CHECK(try_layer(shared, 1 + seed % ROWS, ZENDNNL_STORAGE_CONSTANT, NULL) == ZENDNNL_OK);
    CHECK(try_layer(&shared_layers[0], ROWS, ZENDNNL_STORAGE_PLAIN, shared_handle) == ZENDNNL_OK);
    use_new_layer(seed, 1 + seed % ROWS, 0);
  }
  return NULL;
}

static void callers_with_stacks(size_t bytes) {
  for (int i = 0; i < 6; ++i) shared_layers[i] = new_layer(SIDE, SIDE, 900 + i, 0);
  const zendnnl_tensor first = weights_of(&shared_layers[0]);
  CHECK(library.weights_create(NULL, &first, NULL, &shared_handle) == ZENDNNL_OK);
  in_threads(8, bytes, share_and_free);
  library.weights_destroy(shared_handle);
}

static void callers(void) { callers_with_stacks(8 * MIB); }

static void small_stacks(void) { callers_with_stacks(128 << 10); }

static atomic_bool is_forking = true;

// The first forks come while the others make the process's first calls.
static void* fork_or_compute(void* number) {
  for (int seed = 0; number && is_forking; ++seed) use_new_layer(seed, (intptr_t)number == 1 ? ROWS : 1, 0);
  for (int turn = 0; !number && turn < 12; ++turn) {
    int status;
    const pid_t child = fork();
    if (child == 0) alarm(60);
    use_new_layer(turn, ROWS, 0);
    if (child == 0) _Exit(status_field("Threads:") > 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  is_forking = false;
  return NULL;
}

static void forks(void) { in_threads(4, MIB, fork_or_compute); }

// The thread ends after the last dlclose, with the library's scratch memory and error text still its own.
static void* load_and_unload(void* number) {
  for (int turn = 0; turn < 5; ++turn) {
    load_library();
    use_new_layer(turn, ROWS, 0);
    CHECK(library.matmul(NULL, NULL) == ZENDNNL_INVALID);
    CHECK(!dlclose(library.handle));
  }
  return number;
}

static void reload(void) {
  CHECK(!dlclose(library.handle));
  for (int turn = 0; turn < 4; ++turn) in_threads(1, MIB, load_and_unload);
}

static void unaligned(void) {
  for (int skew = 1; skew < 8; ++skew) use_new_layer(skew, skew % 2 ? 1 : ROWS, skew);
}

static void flush_to_zero(void) {
  static float tiny[SIDE * SIDE], sums[SIDE * SIDE];
  for (int i = 0; i < SIDE * SIDE; ++i) tiny[i] = 1e-21f;
  const zendnnl_matmul_desc product = {
      .size = sizeof product,
      .a = zendnnl_matrix(tiny, ZENDNNL_F32, ROWS, SIDE),
      .b = zendnnl_matrix(tiny, ZENDNNL_F32, SIDE, SIDE),
      .c = zendnnl_matrix(sums, ZENDNNL_F32, ROWS, SIDE),
  };
  const unsigned flush = 1 << 15, status_flags = 0x3f, usual = __builtin_ia32_stmxcsr() & ~status_flags;
  for (int turn = 0; turn < 4; ++turn) {
    const unsigned mode = turn % 2 ? usual | flush : usual;
    __builtin_ia32_ldmxcsr(mode);
    CHECK(library.matmul(NULL, &product) == ZENDNNL_OK && (__builtin_ia32_stmxcsr() & ~status_flags) == mode);
    for (int i = 0; i < ROWS * SIDE; ++i) CHECK((sums[i] == 0) == (mode != usual));
  }
  CHECK(status_field("Threads:") > 1);
}

static void one_cpu(void) {
  use_new_layer(0, ROWS, 0);
  CHECK(library.context_threads(NULL) == 1 && status_field("Threads:") == 1);
}

static void no_threads(void) {
  use_new_layer(0, ROWS, 0);
  CHECK(library.context_threads(NULL) > 1 && status_field("Threads:") == 1);
}

// Becomes a program in which no thread can be started, as in a container at its limit of processes.
static void run_without_threads(char** command) {
  enum { CLONE3 = 435 };
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, CLONE3, 0, 1),
      // Its flags are out of a filter's reach. After this answer, glibc uses clone.
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_THREAD, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EAGAIN),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
  CHECK(!execvp(command[0], command));
}

static void signals(void) {
  use_new_layer(0, ROWS, 0);
  sigset_t set;
  int taken;
  CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGTERM) && !pthread_sigmask(SIG_BLOCK, &set, NULL));
  CHECK(status_field("Threads:") > 1 && !kill(getpid(), SIGTERM) && !sigwait(&set, &taken));
}

static int cpus_of_this_thread(void) {
  cpu_set_t mask;
  CHECK(!sched_getaffinity(0, sizeof mask, &mask));
  return CPU_COUNT(&mask);
}

static void check_in_child(void (*check)(void)) {
  int status;
  const pid_t child = fork();
  if (child == 0) check(), _Exit(EXIT_SUCCESS);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// The default number of threads, without making this process's shared context.
static int default_threads(void) {
  int status;
  const pid_t child = fork();
  if (child == 0) _Exit(library.context_threads(NULL) < 255 ? library.context_threads(NULL) : 255);
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void bound_by_openmp(void) {
  const int expected = default_threads();
  CHECK(dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL) && cpus_of_this_thread() == 1);
  CHECK(default_threads() == expected);
}

static void* pin_and_call(void* number) {
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  CHECK(!sched_setaffinity(0, sizeof one, &one));
  use_new_layer(0, ROWS, 0);
  CHECK(cpus_of_this_thread() == 1);
  return number;
}

static void pinned_caller(void) {
  const int expected = default_threads();
  in_threads(1, MIB, pin_and_call);
  CHECK(default_threads() == expected);
}

static rlim_t spare_bytes;

static void compute_under_cap(void) {
  const layer own = new_layer(512, 1024, 1, 0);
  const rlim_t bytes = (status_field("VmSize:") << 10) + spare_bytes;
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}));
  CHECK(try_layer(&own, 64, ZENDNNL_STORAGE_PLAIN, NULL) == ZENDNNL_OK);
  // Late workers have had their chance to fail, and the host still has its share.
  usleep(10000);
  void* volatile hosts = malloc(spare_bytes / 4);
  CHECK(hosts);
}

static void address_caps(void) {
  for (spare_bytes = 8 * MIB; spare_bytes < 400 * MIB; spare_bytes += spare_bytes / 16)
    check_in_child(compute_under_cap);
}

static void memory_limit(void) {
  const layer large = new_layer(1024, 8192, 1, 0);
  const zendnnl_tensor weights = weights_of(&large);
  const rlim_t bytes = (status_field("VmSize:") << 10) + 16 * MIB;
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}));

  zendnnl_weights* handle = NULL;
  CHECK(library.weights_create(NULL, &weights, NULL, &handle) == ZENDNNL_OUT_OF_MEMORY && !handle);
  CHECK(strstr(library.last_error(), "packed weights"));
  CHECK(try_layer(&large, 2, ZENDNNL_STORAGE_CONSTANT, NULL) == ZENDNNL_OK);

  // Past a limit, nothing is read or allocated.
  zendnnl_matmul_desc product = {.size = sizeof product, .a = weights, .b = weights, .c = weights};
  product.post_ops = &(zendnnl_post_op){0}, product.post_op_count = INT64_C(1) << 40;
  CHECK(library.matmul(NULL, &product) == ZENDNNL_INVALID && strstr(library.last_error(), "at most 64"));
  product.post_op_count = 0, product.c.rank = INT32_MAX;
  CHECK(library.matmul(NULL, &product) == ZENDNNL_INVALID && strstr(library.last_error(), "0 to 8"));
}

int main(int count, char** arguments) {
#define CASE(name) \
  {                \
    #name, name    \
  }
  const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {CASE(callers),      CASE(small_stacks),  CASE(forks),           CASE(reload),
               CASE(unaligned),    CASE(flush_to_zero), CASE(one_cpu),         CASE(no_threads),
               CASE(memory_limit), CASE(signals),       CASE(bound_by_openmp), CASE(pinned_caller),
               CASE(address_caps)};
  CHECK(count >= 3);
  if (!strcmp(arguments[1], "--without-threads")) run_without_threads(arguments + 2);
  library.path = arguments[1];
  load_library();
  if (!strcmp(arguments[2], "soak") && count == 4) return soak(atoi(arguments[3])), EXIT_SUCCESS;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    if (!strcmp(arguments[2], cases[i].name)) return cases[i].run(), EXIT_SUCCESS;
  }
  CHECK(!"there is such a case");
}
