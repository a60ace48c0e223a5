// The threads that kernels run on: GNU OpenMP's if Python lends them, and otherwise a pool of our own.
//
// As in OpenMP, each thread that calls a kernel leads a pool of its own, so callers never wait for each other.
#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <new>

#include "cpu/cpu.h"

EF_BASELINE_ONLY

using namespace ef;

namespace {

constexpr int SPINS = 1000, YIELDS = 2000;  // before a waiting thread sleeps: about a millisecond in all
constexpr size_t STACK_BYTES = 8 << 20;     // macOS and musl would give too little for kernels' buffers

std::atomic<bool> is_patient{true};

EF_INLINE void pause_briefly() {
#if defined(__x86_64__)
  asm volatile("pause");
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// A number that only grows, and that threads wait for.
class alignas(128) Counter {
 public:
  u64 value() const { return count.load(); }

  // Gives the new value.
  u64 advance() {
    const u64 reached = ++count;
    if (sleepers.load()) {
      pthread_mutex_lock(&mutex);
      pthread_cond_broadcast(&changed);
      pthread_mutex_unlock(&mutex);
    }
    return reached;
  }

  void await(u64 wanted) {
    for (int turn = 0; is_patient.load(std::memory_order_relaxed) && turn < SPINS + YIELDS; ++turn) {
      if (value() >= wanted) return;
      if (turn < SPINS) pause_briefly();
      else sched_yield();  // the awaited thread may need this core
    }
    pthread_mutex_lock(&mutex);
    ++sleepers;
    while (value() < wanted) pthread_cond_wait(&changed, &mutex);
    --sleepers;
    pthread_mutex_unlock(&mutex);
  }

 private:
  std::atomic<u64> count{0};
  std::atomic<int> sleepers{0};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
};

struct Task {
  team::Job job;
  const void* context;
};

class Pool;
thread_local Pool* working_in;  // while this thread does a job

class Pool {
 public:
  ~Pool() {
    task = {};
    while (Worker* worker = first) {
      worker->started.advance();
      pthread_join(worker->thread, nullptr);
      first = worker->next;
      delete worker;
    }
  }

  // The team is smaller than asked if the system starts no more threads.
  void run(int threads, Task next) {
    while (workers + 1 < threads && hire()) ++workers;
    task = next, size = lesser(threads, workers + 1), arrived_before = arrived.value();
    const u64 all_done = done.value() + size - 1;
    for (Worker* each = first; each && each->member < size; each = each->next) each->started.advance();
    working_in = this;
    task.job(task.context, 0, size);
    working_in = nullptr;
    done.await(all_done);
  }

  void meet() { arrived.await(arrived_before + ceil_div(arrived.advance() - arrived_before, size) * size); }

 private:
  struct Worker {
    Pool* pool;
    i64 member;
    Worker* next = nullptr;
    pthread_t thread{};
    Counter started{};
  };

  static void* serve(void* self) {
    Worker& worker = *static_cast<Worker*>(self);
    Pool& pool = *(working_in = worker.pool);
    for (u64 turn = 1; worker.started.await(turn), pool.task.job; ++turn) {
      pool.task.job(pool.task.context, worker.member, pool.size);
      pool.done.advance();
    }
    return nullptr;
  }

  bool hire() {
    Worker* worker = new (std::nothrow) Worker{this, workers + 1};
    if (!worker) return false;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const bool hired = pthread_create(&worker->thread, &attributes, serve, worker) == 0;
    pthread_attr_destroy(&attributes);
    if (hired) *last = worker, last = &worker->next;
    else delete worker;
    return hired;
  }

  Worker *first = nullptr, **last = &first;
  i64 workers = 0, size = 1;
  Task task{};
  u64 arrived_before = 0;
  Counter arrived, done;
};

// Each leader's pool ends with it. A forked child has none of the workers, and leaves their pool behind.
pthread_key_t led_pool;
const bool has_key = pthread_key_create(&led_pool, [](void* pool) { delete static_cast<Pool*>(pool); }) == 0 &&
                     pthread_atfork(nullptr, nullptr, [] { pthread_setspecific(led_pool, nullptr); }) == 0;

Pool* own_pool() {
  if (!has_key) return nullptr;
  if (void* pool = pthread_getspecific(led_pool)) return static_cast<Pool*>(pool);
  Pool* pool = new (std::nothrow) Pool;
  if (pthread_setspecific(led_pool, pool) == 0) return pool;
  delete pool;
  return nullptr;
}

// The functions to which GCC compiles `omp parallel` and `omp barrier`.
struct OpenMP {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags);
  void (*barrier)();
  int (*member)();
  int (*size)();
} openmp;

}  // namespace

void ef::team::run(int threads, Job job, const void* context) {
  Task task{job, context};
  if (openmp.parallel) {
    const auto body = [](void* data) {
      const Task& own = *static_cast<Task*>(data);
      own.job(own.context, openmp.member(), openmp.size());
    };
    openmp.parallel(body, &task, threads, 0);
  } else if (Pool* pool = working_in ? nullptr : own_pool()) {
    pool->run(threads, task);
  } else {
    job(context, 0, 1);
  }
}

void ef::team::meet() { openmp.parallel ? openmp.barrier() : working_in->meet(); }

// Before any kernel runs. The addresses are those of `OpenMP`, or zeros for our own pool, whose idle threads spin
// for a while if they are `patient`.
EF_KERNEL(choose_threads, i64 parallel, i64 barrier, i64 member, i64 size, int patient) {
  openmp = {decltype(openmp.parallel)(parallel), decltype(openmp.barrier)(barrier),
            decltype(openmp.member)(member), decltype(openmp.size)(size)};
  is_patient = patient;
}
