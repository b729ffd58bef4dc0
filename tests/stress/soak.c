// Eight callers with ever-new weights, for a long time: the memory that the process holds, and then its idle
// time.

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "tests/stress/host.h"

enum { CALLERS = 8, KEPT = 4, PARTS = 10 };
// Each caller's layers of up to 2 MiB, its scratch memory, and as much again that malloc keeps for it.
enum { MOST_MIB = CALLERS * 2 * 2 * (KEPT + 2) };

static int duration;
static atomic_bool is_running = true;
static atomic_long calls;
static long resident_mib[PARTS];

static long larger(long a, long b) { return a > b ? a : b; }

static void watch(void) {
  for (int tenth = 0; tenth < 10 * duration; ++tenth) {
    const int part = tenth * PARTS / (10 * duration);
    resident_mib[part] = larger(resident_mib[part], status_field("VmRSS:") >> 10);
    usleep(100000);
  }
  is_running = false;
}

// Weights are freed without a word to the library, and their addresses come back with other contents.
static void* call_or_watch(void* number) {
  if (!number) watch();
  unsigned state = (intptr_t)number;
  layer kept[KEPT] = {0};
  while (is_running) {
    layer* const chosen = &kept[rand_r(&state) % KEPT];
    if (!chosen->memory || rand_r(&state) % 4 == 0) {
      free(chosen->memory);
      *chosen = new_layer(64 + rand_r(&state) % 448, 64 + rand_r(&state) % 960, rand_r(&state), 0);
    }
    CHECK(try_layer(chosen, 1 + rand_r(&state) % 48, ZENDNNL_STORAGE_CONSTANT, NULL) == ZENDNNL_OK);
    ++calls;
  }
  for (int i = 0; i < KEPT; ++i) free(kept[i].memory);
  return NULL;
}

void soak(int seconds) {
  duration = seconds;
  in_threads(1 + CALLERS, 1 << 20, call_or_watch);

  printf("%ld right answers\n\n", calls);
  puts("| Until, s | Most resident, MiB |\n|---|---|");
  long halves[2] = {0};
  for (int part = 0; part < PARTS; ++part) {
    printf("| %d | %ld |\n", (part + 1) * seconds / PARTS, resident_mib[part]);
    halves[2 * part / PARTS] = larger(halves[2 * part / PARTS], resident_mib[part]);
  }
  sleep(1);
  const clock_t before = clock();
  sleep(5);
  const double busy_ms = 1e3 * (clock() - before) / CLOCKS_PER_SEC;
  printf("\nIdle for 5 s, with %ld threads: %.3f ms of CPU\n", status_field("Threads:"), busy_ms);
  fflush(stdout);
  CHECK(halves[1] <= MOST_MIB);
  CHECK(halves[1] <= halves[0] * 1.1 && busy_ms < 5);
}
