// A pool of three workers with a fault, and no probes. usage: convoy lock|pipe REQUESTS
//
// lock: another thread holds the table's mutex for 5 ms in rehash_table, four times a second.
// pipe: the process that reads the workers' log stops for 30 ms in rotate_log, twice a second.
#include "fixture.h"
#include <atomic>
#include <condition_variable>
#include <fcntl.h>
#include <mutex>
#include <pthread.h>
#include <sys/prctl.h>
#include <thread>
#include <vector>

std::mutex table_mutex, queue_mutex;
std::condition_variable has_work;
long queued;
std::atomic<bool> is_over;
int log_pipe[2];

INLINED void spin(double length) {
    for (double until = seconds() + length; seconds() < until;)
        for (int i = 0; i < 300; i++)
            OPAQUE();
}

CALLED void parse() { spin(10e-6); }
CALLED void rehash_table() { spin(5e-3); }
CALLED void rotate_log() { spin(30e-3); }

CALLED void lookup() {
    std::lock_guard<std::mutex> held(table_mutex);
    spin(5e-6);
}

CALLED void write_log() {
    static char line[1024];
    CHECK(write(log_pipe[1], line, sizeof line) == sizeof line);
}

CALLED void handle() {
    parse();
    lookup();
    write_log();
    OPAQUE();
}

CALLED void worker() {
    pthread_setname_np(pthread_self(), "worker");
    for (;;) {
        std::unique_lock<std::mutex> held(queue_mutex);
        has_work.wait(held, [] { return is_over || queued > 0; });
        if (queued == 0)
            return;
        queued--;
        held.unlock();
        handle();
    }
}

CALLED void maintain(bool rehashes) {
    pthread_setname_np(pthread_self(), "rehasher");
    while (!is_over) {
        usleep(250000);
        std::lock_guard<std::mutex> held(table_mutex);
        if (rehashes)
            rehash_table();
    }
}

CALLED void read_log(bool rotates) {
    prctl(PR_SET_NAME, "logger");
    close(log_pipe[1]);
    char lines[8192];
    for (double due = seconds() + 0.5; read(log_pipe[0], lines, sizeof lines) > 0;)
        if (rotates && seconds() > due) {
            rotate_log();
            due = seconds() + 0.5;
        }
    _exit(0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && pipe(log_pipe) == 0);
    bool is_of_pipe = strcmp(argv[1], "pipe") == 0;
    fcntl(log_pipe[1], F_SETPIPE_SZ, is_of_pipe ? 8192 : 1 << 20);
    pid_t logger = fork();
    if (logger == 0)
        read_log(is_of_pipe);
    std::vector<std::thread> threads;
    for (int i = 0; i < 3; i++)
        threads.emplace_back(worker);
    threads.emplace_back(maintain, !is_of_pipe);

    for (long i = 0; i <= atol(argv[2]); i++) {
        usleep(500);
        {
            std::lock_guard<std::mutex> held(queue_mutex);
            queued++;
            is_over = i == atol(argv[2]);
        }
        has_work.notify_one();
    }
    has_work.notify_all();
    for (auto &thread : threads)
        thread.join();
    close(log_pipe[1]);
    reap(logger);
}
