#include "threads.h"

#include <sched.h>

#include <algorithm>
#include <chrono>

namespace im2cube {
namespace {

using Clock = std::chrono::steady_clock;

// How long a thread spins before it sleeps: more than the gap between two stages or two runs.
constexpr std::chrono::microseconds kSpin{300};
// How long a thread waits for the others before it takes over their tasks.
constexpr std::chrono::microseconds kPatience{2};

double now_us() {
    return std::chrono::duration<double, std::micro>(Clock::now().time_since_epoch()).count();
}

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// Spins until `ready` holds, and returns whether it did within the limit.
template <class Ready>
bool spin(Clock::duration limit, Ready ready) {
    if (ready()) {
        return true;
    }
    for (const auto deadline = Clock::now() + limit; Clock::now() < deadline; relax()) {
        if (ready()) {
            return true;
        }
    }
    return false;
}

#if defined(__linux__)
int current_core() {
    return sched_getcpu();
}

// Linux may wake a worker on the core of its waker, and leave the two to take turns there.
// This moves the worker to any other core that it may use, without pinning it.
void leave_core(int core) {
    cpu_set_t allowed;
    if (current_core() != core || sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return;
    }
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) {
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}
#else
int current_core() {
    return 0;
}

void leave_core(int) {}
#endif

}  // namespace

void Job::run_task(Index task, Index thread) const {
    for (Index i = program.tasks[task]; i < program.tasks[task + 1]; ++i) {
        const Piece& piece = program.pieces[i];
        const double start = durations ? now_us() : 0;
        program.kernels(program.layers + piece.layer, piece, {buffers, thread, piece.band});
        if (durations) {
            durations[i] = now_us() - start;
        }
    }
}

void Job::stamp(Index stage) const {
    if (stamps) {
        stamps[stage] = now_us();
    }
}

void Job::run_alone() const {
    for (Index stage = first_stage; stage < last_stage; ++stage) {
        for (Index task = program.stages[stage]; task < program.stages[stage + 1]; ++task) {
            run_task(task, 0);
        }
        stamp(stage + 1);
    }
}

template <class Ready>
void Signal::wait(Ready ready) {
    if (spin(kSpin, ready)) {
        return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
}

void Signal::notify() {
    if (sleepers_) {
        // A sleeper holds the mutex until it waits, so after this it cannot miss the notification.
        mutex_.lock();
        mutex_.unlock();
        changed_.notify_all();
    }
}

ThreadPool::ThreadPool(Index threads) : shares_(threads) {
    try {
        for (Index thread = 1; thread < threads; ++thread) {
            workers_.emplace_back(&ThreadPool::serve, this, thread);
        }
    } catch (...) {
        stop();
        throw;
    }
}

ThreadPool::~ThreadPool() {
    stop();
}

void ThreadPool::stop() {
    stopping_ = true;
    signal_.notify();
    for (std::thread& worker : workers_) {
        worker.join();
    }
}

void ThreadPool::run(const Job& job) {
    if (busy_.exchange(true)) {
        return job.run_alone();
    }
    for (Share& share : shares_) {
        share.next = 0;
    }
    tasks_done_ = job.program.stages[job.first_stage];
    callers_core_ = current_core();
    job_ = &job;
    ++jobs_posted_;
    signal_.notify();
    work(job, 0);
    job_ = nullptr;
    signal_.wait([&] { return workers_in_job_ == 0; });
    busy_ = false;
}

void ThreadPool::serve(Index thread) {
    for (Index served = 0; !stopping_;) {
        signal_.wait([&] { return jobs_posted_ != served || stopping_; });
        served = jobs_posted_;
        leave_core(callers_core_);
        // Counted before job_ is read: the caller waits for this worker, or has cleared job_.
        ++workers_in_job_;
        if (const Job* job = job_) {
            work(*job, thread);
        }
        if (--workers_in_job_ == 0) {
            signal_.notify();
        }
    }
}

void ThreadPool::work(const Job& job, Index thread) {
    for (Index stage = job.first_stage; stage < job.last_stage; ++stage) {
        work_on_stage(job, stage, thread);
        signal_.wait([&] { return tasks_done_ >= job.program.stages[stage + 1]; });
    }
}

// Takes tasks from the thread's own share, and then from the others'. A cache line takes up to
// 0.3 µs to reach another core, so it reports once for each share, and is slow to look at others'.
void ThreadPool::work_on_stage(const Job& job, Index stage, Index thread) {
    const Index first = job.program.stages[stage], last = job.program.stages[stage + 1];
    const Index threads = shares_.size();
    const auto bound = [&](Index share) {
        return first + ((last - first) * share + threads - 1) / threads;
    };
    const auto is_over = [&] { return tasks_done_ >= last; };
    for (Index i = 0; i < threads; ++i) {
        if (i == 1 ? spin(kPatience, is_over) : i > 1 && is_over()) {
            return;
        }
        const Index share = (thread + i) % threads;
        std::atomic<Index>& next = shares_[share].next;
        Index done = 0;
        for (Index seen = next, task; (task = std::max(seen, bound(share))) < bound(share + 1);) {
            if (next.compare_exchange_weak(seen, task + 1)) {
                job.run_task(task, thread);
                seen = task + 1, ++done;
            }
        }
        if (done && (tasks_done_ += done) == last) {
            job.stamp(stage + 1);
            return signal_.notify();
        }
    }
}

}  // namespace im2cube
