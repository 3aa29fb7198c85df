/* What the tests of the emulation share. Check runs each test in a process of its own. */
#pragma once

#include "tests/emulation/language.h"

#include <check.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "kernels/cuda/device/threads.cuh"

extern "C" void add_tests(TCase *tests);

#define EXPECT_SUCCESS(call) ck_assert_int_eq(call, cudaSuccess)

inline Queue open_queue()
{
    Queue queue = {};

    EXPECT_SUCCESS(cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking));
    queue.overlaps = emulation::card().major >= 9;
    queue.most_shared = (uint32_t)emulation::card().most_shared;
    return queue;
}

template <typename Value> Value *allocate(size_t count)
{
    void *data = nullptr;

    EXPECT_SUCCESS(cudaMalloc(&data, count * sizeof(Value)));
    return (Value *)data;
}

template <typename Value> Value *upload(Queue queue, const std::vector<Value> &values)
{
    Value *data = allocate<Value>(values.size());

    EXPECT_SUCCESS(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(Value),
                                   cudaMemcpyHostToDevice, queue.stream));
    EXPECT_SUCCESS(cudaStreamSynchronize(queue.stream));
    return data;
}

template <typename Value> std::vector<Value> download(Queue queue, const Value *data, size_t count)
{
    std::vector<Value> values(count);

    EXPECT_SUCCESS(cudaMemcpyAsync(values.data(), data, count * sizeof(Value),
                                   cudaMemcpyDeviceToHost, queue.stream));
    EXPECT_SUCCESS(cudaStreamSynchronize(queue.stream));
    return values;
}

template <typename Body> __global__ void run_body(ARGUMENTS(Body) body)
{
    body();
}

/* Launches a lambda as a kernel. */
template <typename Body>
void start(Queue queue, uint32_t blocks, uint32_t threads, Body body, uint32_t shared_size = 0)
{
    EXPECT_SUCCESS(launch(run_body<Body>, dim3(blocks), threads, &body, queue, shared_size));
}

/* Runs `action` in a child, which the emulation must abort with `words` in its message. */
template <typename Action> void expect_violation(const char *words, Action action)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);

    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        dup2(ends[1], STDERR_FILENO);
        action();
        _exit(0);
    }

    int status = 0;
    char message[4096] = "";

    close(ends[1]);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_ge(read(ends[0], message, sizeof message - 1), 0);
    close(ends[0]);

    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, "not caught: %s", words);
    ck_assert_msg(strstr(message, words) != nullptr, "\"%s\" is not in: %s", words, message);
}
