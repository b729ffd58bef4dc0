// `fifo PROGRAM ARGUMENT...` runs a program whose threads are never preempted, but only switched when they
// wait.

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
  const struct sched_param priority = {.sched_priority = 1};
  if (argc > 1 && sched_setscheduler(0, SCHED_FIFO, &priority) == 0) execv(argv[1], argv + 1);
  perror("fifo");
  return 1;
}
