// Three workers serve a request every half millisecond. Each parses, looks up under a lock, and writes a log
// line to a pipe. Prints the p99 of the requests' latency in microseconds, by the program's own clock.
#include "../../crates/taillight/tests/programs/fixture.h"
#include "../../include/taillight.h"
#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

constexpr int REQUESTS = 4000;

struct Job {
    int id;
    double began;
};

static std::mutex table_lock, queue_lock;
static std::condition_variable has_work;
static std::deque<Job> queue;
static bool is_done;
static std::vector<double> latencies(REQUESTS);
static int log_pipe[2];

static void spin(double length) {
    for (double end = seconds() + length; seconds() < end;) {}
}

static void handle(Job job) {
    static char line[1024];
    TL_REQUEST_STAGE("request", job.id, "work");
    spin(10e-6);
    {
        std::lock_guard<std::mutex> held(table_lock);
        spin(5e-6);
    }
    CHECK(write(log_pipe[1], line, sizeof line) > 0);
    TL_REQUEST_END("request", job.id);
    latencies[job.id] = seconds() - job.began;
}

static void work() {
    for (;;) {
        std::unique_lock<std::mutex> held(queue_lock);
        has_work.wait(held, [] { return is_done || !queue.empty(); });
        if (queue.empty())
            return;
        Job job = queue.front();
        queue.pop_front();
        held.unlock();
        handle(job);
    }
}

int main() {
    CHECK(!pipe(log_pipe));
    pid_t logger = fork();
    if (!logger) {
        char lines[8192];
        close(log_pipe[1]);
        while (read(log_pipe[0], lines, sizeof lines) > 0) {}
        _exit(0);
    }
    std::vector<std::thread> workers;
    for (int i = 0; i < 3; i++)
        workers.emplace_back(work);
    for (int id = 0; id < REQUESTS; id++) {
        usleep(500);
        Job job = {id, seconds()};
        TL_REQUEST_BEGIN("request", id);
        TL_REQUEST_WAIT("request", id, "queue");
        {
            std::lock_guard<std::mutex> held(queue_lock);
            queue.push_back(job);
            is_done = id == REQUESTS - 1;
        }
        has_work.notify_one();
    }
    has_work.notify_all();
    for (auto &worker : workers)
        worker.join();
    close(log_pipe[1]);
    reap(logger);
    std::sort(latencies.begin(), latencies.end());
    printf("%f\n", latencies[REQUESTS * 99 / 100] * 1e6);
}
