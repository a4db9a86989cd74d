// The threads that run a program.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "program.h"

namespace im2cube {

// Some stages of a program, on one set of buffers.
struct Job {
    const Program& program;
    const Buffer* buffers;
    Index first_stage, last_stage;
    double* stamps;     // if not null, gets the time at which each stage began, and the last ended
    double* durations;  // if not null, gets how long each piece took

    void run_task(Index task, Index thread) const;
    void stamp(Index stage) const;
    void run_alone() const;
};

// Waits for a condition on atomics, by spinning at first and then by sleeping.
class Signal {
public:
    template <class Ready>
    void wait(Ready ready);
    void notify();

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<int> sleepers_{0};
};

// Threads that run jobs together. The caller is one of the threads. A stage ends when its tasks are
// done, by whichever threads, so a worker that is asleep or has no core does not hold it up.
class ThreadPool {
public:
    explicit ThreadPool(Index threads);
    ~ThreadPool();

    // Runs a job. If the pool is busy with another caller's job, this one runs on the calling
    // thread.
    void run(const Job& job);

private:
    // A thread's own range of a stage's tasks. It is the same in each run, to keep caches warm.
    struct alignas(64) Share {
        std::atomic<Index> next{0};
    };

    void serve(Index thread);
    void work(const Job& job, Index thread);
    void work_on_stage(const Job& job, Index stage, Index thread);
    void stop();

    std::vector<Share> shares_;
    std::vector<std::thread> workers_;
    Signal signal_;
    std::atomic<bool> busy_{false}, stopping_{false};
    std::atomic<const Job*> job_{nullptr};
    std::atomic<int> callers_core_{0};
    std::atomic<Index> jobs_posted_{0}, workers_in_job_{0};
    alignas(64) std::atomic<Index> tasks_done_{0};
};

}  // namespace im2cube
