// The threads that help with the shares of a kernel's call. The caller takes shares too, until
// none is left, so a call never waits for a helper that is busy or could not be started.
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "kernels.h"

// A woken thread is often put on its waker's core, so a helper stays awake between two kernels.
// Awake for longer, it would crowd TensorFlow's threads in the optimizer's step.
enum { LOOKS_BEFORE_SLEEP = 400 };

typedef struct Job {
  KERNEL((*kernel));
  const void *settings;
  const float *const *in;
  float *const *out;
  int64_t count, taken;
  fenv_t rounding;  // TensorFlow's threads flush tiny values to 0, and helpers must do as they do.
  atomic_int unfinished, failures;
  struct Job *next;
} Job;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
// The jobs that have shares left. It changes only under the lock.
static Job *_Atomic open_jobs;
static int64_t helpers, helpers_wanted;

static void close_job(Job *job) {
  Job *before = open_jobs;
  if (before == job) {
    open_jobs = job->next;
    return;
  }
  while (before->next != job) before = before->next;
  before->next = job->next;
}

// Call it with the lock, which it gives up. The job may be gone once it returns.
static void run_next_share(Job *job) {
  const Share share = {job->taken++, job->count};
  if (job->taken == job->count) close_job(job);
  pthread_mutex_unlock(&lock);
  fesetenv(&job->rounding);
  job->failures += !job->kernel(job->settings, job->in, job->out, share);
  job->unfinished--;
}

static void *help(void *unused) {
  for (;;) {
    for (int looks = 0; looks < LOOKS_BEFORE_SLEEP && !open_jobs; looks++) sched_yield();
    pthread_mutex_lock(&lock);
    while (!open_jobs) pthread_cond_wait(&has_work, &lock);
    run_next_share(open_jobs);
  }
  return unused;
}

bool run_shares(KERNEL((*kernel)), const void *settings, const float *const *in, float *const *out,
                int64_t count) {
  if (count == 1) return kernel(settings, in, out, (Share){0, 1});
  Job job = {kernel, settings, in, out, count, .unfinished = count};
  fegetenv(&job.rounding);
  pthread_mutex_lock(&lock);
  helpers_wanted += count - 1;
  for (pthread_t new; helpers < helpers_wanted && !pthread_create(&new, NULL, help, NULL);) {
    pthread_detach(new);
    helpers++;
  }
  job.next = open_jobs;
  open_jobs = &job;
  for (int64_t n = 1; n < count; n++) pthread_cond_signal(&has_work);
  for (; job.taken < count; pthread_mutex_lock(&lock)) run_next_share(&job);
  helpers_wanted -= count - 1;
  pthread_mutex_unlock(&lock);
  while (job.unfinished) sched_yield();
  return !job.failures;
}
