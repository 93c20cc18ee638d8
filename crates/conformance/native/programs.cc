// Small programs on the C++ standard library. Each takes one hour.
#include <atomic>
#include <condition_variable>
#include <future>
#include <latch>
#include <mutex>
#include <semaphore>
#include <shared_mutex>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using std::chrono::system_clock;
using std::this_thread::sleep_for;

// Runs `body(0)` to `body(2)` on a thread each, and sums their results.
template <typename Body> static long sum_of_three(Body body) {
    std::atomic<long> sum = 0;
    std::vector<std::thread> threads;
    for (int n = 0; n < 3; n++) threads.emplace_back([&, n] { sum += body(n); });
    for (auto &thread : threads) thread.join();
    return sum;
}

// The minutes that three sleepers measure: 20 + 40 + 60.
extern "C" long cxx_threads() {
    return sum_of_three([](int n) {
        auto start = steady_clock::now();
        std::this_thread::sleep_until(system_clock::now() + (n + 1) * 20min);
        return (steady_clock::now() - start) / 1min;
    });
}

// How many of three waits end as they should.
extern "C" long cxx_condition_variable() {
    std::mutex mutex;
    std::condition_variable condition;
    bool ready = false;
    std::jthread notifier([&] {
        sleep_for(1h);
        std::lock_guard guard(mutex);
        ready = true;
        condition.notify_all();
    });
    std::unique_lock lock(mutex);
    long right = condition.wait_for(lock, 10min) == std::cv_status::timeout;
    right += condition.wait_until(lock, system_clock::now() + 10min) == std::cv_status::timeout;
    return right + condition.wait_for(lock, 5h, [&] { return ready; });
}

// How many of three threads give up on two held locks.
extern "C" long cxx_timed_locks() {
    std::timed_mutex plain;
    std::shared_timed_mutex shared;
    std::scoped_lock guard(plain, shared);
    return sum_of_three(
        [&](int) { return !plain.try_lock_for(30min) && !shared.try_lock_shared_for(30min); });
}

// How many of three callers see a single finished run, after a first run that throws.
extern "C" long cxx_call_once() {
    std::once_flag flag;
    int attempts = 0;
    auto initialise = [&] {
        sleep_for(30min);
        if (++attempts == 1) throw attempts;
    };
    return sum_of_three([&](int) {
        for (;;) try {
                std::call_once(flag, initialise);
                return attempts == 2;
            } catch (int) {
            }
    });
}

// How many of three threads see a slow static's only value.
extern "C" long cxx_static_guard() {
    static int runs = 0;
    return sum_of_three([](int) {
        static int value = (sleep_for(1h), ++runs);
        return value == 1;
    });
}

// The value of a future that was not ready after half an hour.
extern "C" long cxx_futures() {
    auto future = std::async(std::launch::async, [] { return sleep_for(1h), 42; });
    return future.wait_for(30min) == std::future_status::timeout ? future.get() : -1;
}

// How many of three threads rethrow their own exception after sleeping in its handler.
extern "C" long cxx_exceptions_in_flight() {
    return sum_of_three([](int n) {
        try {
            try {
                throw n;
            } catch (...) {
                sleep_for(1h);
                throw;
            }
        } catch (int caught) {
            return caught == n;
        }
    });
}

// How many slow thread-local destructors have run once three threads are joined.
extern "C" long cxx_thread_local_destructor() {
    static std::atomic<long> destroyed = 0;
    struct Slow {
        ~Slow() { sleep_for(1h), destroyed++; }
    };
    sum_of_three([](int) {
        thread_local Slow slow;
        return 0;
    });
    return destroyed;
}

// How many of three threads pass a latch after failing to get a permit.
extern "C" long cxx_semaphore_and_latch() {
    std::counting_semaphore<3> permits(0);
    std::latch latch(3);
    return sum_of_three([&](int n) {
        bool refused = !permits.try_acquire_for((n + 1) * 20min);
        latch.arrive_and_wait();
        return refused;
    });
}
