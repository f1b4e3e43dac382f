// Holds the library to its header, on four forked ranks. The argument is the back end.
#include <pthread.h>
#include <quadrille.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "expect.h"

// Programs compiled against any earlier header depend on these.
static_assert(sizeof(quadrille_call) == 112 && offsetof(quadrille_call, stream) == 72);
static_assert(sizeof(quadrille_options) == 96 && offsetof(quadrille_options, address) == 56);

using Ints = std::vector<int32_t>;

static const int RANKS = 4;
static quadrille_options options;
static pthread_barrier_t *joined;

static quadrille_comm *join() {
    static int jobs = 0;
    std::string token = std::to_string(getppid()) + "-" + std::to_string(jobs++);
    quadrille_options mine = options;
    mine.size = RANKS, mine.rank = me, mine.token = token.c_str();
    quadrille_comm *comm;
    OK(quadrille_join(&mine, &comm));
    EXPECT(quadrille_rank(comm) == me && quadrille_size(comm) == RANKS);
    // Or a quick rank could fail the job while a slow one is still joining it.
    pthread_barrier_wait(joined);
    return comm;
}

static quadrille_call of(int kind, const void *input, void *output, uint64_t count = 1) {
    quadrille_call call = {};
    call.kind = kind, call.type = QUADRILLE_INT32, call.root = 2;
    call.to = (me + 1) % RANKS, call.from = (me + RANKS - 1) % RANKS;
    call.input = input, call.output = output, call.count = count;
    return call;
}

static void every_kind(quadrille_comm *comm) {
    const Ints input = {me + 1, me + 11, me + 21, me + 31}, untouched = {-1, -1, -1, -1};
    auto first = [](int value) { return Ints{value, -1, -1, -1}; };
    const Ints from_each = {1, 2, 3, 4};
    const std::pair<int, Ints> cases[] = {
        {QUADRILLE_ALLREDUCE, first(10)},
        {QUADRILLE_REDUCE, me == 2 ? first(10) : untouched},
        {QUADRILLE_REDUCE_SCATTER, first(10 + 40 * me)},
        {QUADRILLE_ALLGATHER, from_each},
        {QUADRILLE_ALLTOALL, {10 * me + 1, 10 * me + 2, 10 * me + 3, 10 * me + 4}},
        {QUADRILLE_BROADCAST, first(3)},
        {QUADRILLE_GATHER, me == 2 ? from_each : untouched},
        {QUADRILLE_SCATTER, first(10 * me + 3)},
        {QUADRILLE_SCAN, first((me + 1) * (me + 2) / 2)},
        {QUADRILLE_EXSCAN, first(me * (me + 1) / 2)},
        {QUADRILLE_BARRIER, untouched},
        {QUADRILLE_SEND_RECV, first((me + RANKS - 1) % RANKS + 1)},
    };
    for (const auto &[kind, expected] : cases) {
        Ints output = untouched;
        quadrille_call call = of(kind, input.data(), output.data());
        OK(quadrille_run(comm, &call));
        EXPECT(output == expected || (kind == QUADRILLE_EXSCAN && me == 0));
    }
    int32_t value = me;
    quadrille_call call = me % 2 ? of(QUADRILLE_RECV, nullptr, &value) : of(QUADRILLE_SEND, &value, nullptr);
    OK(quadrille_run(comm, &call));
    EXPECT(value == me / 2 * 2);
}

// The operands tell each type from every other of its width.
template <typename T> static void reduces(quadrille_comm *comm, int type, int op, T first, T others, T expected) {
    T values[2] = {me == 0 ? first : others, T(me)};
    quadrille_call call = of(QUADRILLE_ALLREDUCE, values, values);
    call.type = type, call.op = op;
    OK(quadrille_run(comm, &call));
    EXPECT(values[0] == expected && values[1] == T(me));
}

static void every_type_and_op(quadrille_comm *comm) {
    reduces<int8_t>(comm, QUADRILLE_INT8, QUADRILLE_MIN, -1, 2, -1);
    reduces<uint8_t>(comm, QUADRILLE_UINT8, QUADRILLE_MAX, 255, 2, 255);
    reduces<int16_t>(comm, QUADRILLE_INT16, QUADRILLE_MIN, -1, 300, -1);
    reduces<uint16_t>(comm, QUADRILLE_UINT16, QUADRILLE_MIN, 40000, 300, 300);
    reduces<int32_t>(comm, QUADRILLE_INT32, QUADRILLE_AVG, -400009, 3, -100000);
    reduces<uint32_t>(comm, QUADRILLE_UINT32, QUADRILLE_MAX, 1u << 31, 2, 1u << 31);
    reduces<int64_t>(comm, QUADRILLE_INT64, QUADRILLE_AVG, -(1ll << 42), 0, -(1ll << 40));
    reduces<uint64_t>(comm, QUADRILLE_UINT64, QUADRILLE_MAX, 1ull << 63, 2, 1ull << 63);
    reduces<uint16_t>(comm, QUADRILLE_FLOAT16, QUADRILLE_SUM, 0x3c00, 0x3c00, 0x4400);
    reduces<uint16_t>(comm, QUADRILLE_BFLOAT16, QUADRILLE_SUM, 0x3f80, 0x3f80, 0x4080);
    reduces<float>(comm, QUADRILLE_FLOAT32, QUADRILLE_PROD, 0.5f, 3, 13.5f);
    reduces<double>(comm, QUADRILLE_FLOAT64, QUADRILLE_SUM, 0.5, 3, 9.5);
}

static void uneven_and_in_place(quadrille_comm *comm) {
    const uint64_t counts[] = {2, 0, 1, 3}, starts[] = {0, 2, 2, 3};
    Ints all(6, me);
    quadrille_call call = of(QUADRILLE_ALLGATHER, &all[starts[me]], all.data());
    call.counts = counts;
    OK(quadrille_run(comm, &call));
    EXPECT((all == Ints{0, 0, 2, 3, 3, 3}));

    Ints parts = {1, 2, 3, 4};
    call = of(QUADRILLE_REDUCE_SCATTER, parts.data(), &parts[me]);
    OK(quadrille_run(comm, &call));
    EXPECT(parts[me] == 4 * (me + 1));

    // Rank i sends j elements to rank j.
    const uint64_t sends[] = {0, 1, 2, 3};
    const std::vector<uint64_t> receives(RANKS, me);
    Ints mine(6, me), output(RANKS * me);
    call = of(QUADRILLE_ALLTOALL, mine.data(), output.data());
    call.counts = sends, call.recv_counts = receives.data();
    OK(quadrille_run(comm, &call));
    for (int at = 0; at < RANKS * me; at++) EXPECT(output[at] == at / me);
}

static void requests_and_splits(quadrille_comm *comm) {
    quadrille_comm *half;
    OK(quadrille_split(comm, me == 3 ? -1 : 7, -me, &half));
    if (me == 3) {
        EXPECT(!half);
        return;
    }
    EXPECT(quadrille_size(half) == 3 && quadrille_rank(half) == 2 - me);
    int32_t value = me, ended = 0;
    quadrille_call call = of(QUADRILLE_ALLREDUCE, &value, &value);
    call.algorithm = "allreduce/recursive_exchange(radix=3)";
    quadrille_request *request;
    OK(quadrille_post(half, &call, &request));
    quadrille_destroy(half);
    while (!ended) OK(quadrille_test(request, &ended));
    OK(quadrille_wait(request));
    EXPECT(value == 3);
}

// Rank 1 alone spoils its call. It hears why, and all others hear who.
static void refuses(const char *why, std::function<void(quadrille_call &)> spoil) {
    quadrille_comm *comm = join();
    Ints input(8), output(8);
    quadrille_call call = of(QUADRILLE_ALLREDUCE, input.data(), output.data(), 2);
    if (me == 1) spoil(call);
    quadrille_status status = quadrille_run(comm, &call);
    EXPECT(me == 1 ? status == QUADRILLE_INVALID_ARGUMENT : status != QUADRILLE_OK);
    EXPECT(says(why) && quadrille_error_rank() == 1);
    quadrille_destroy(comm);
}

static void bad_calls() {
    static const uint64_t counts[RANKS] = {};
    refuses("quadrille_kind", [](auto &call) { call.kind = 0; });
    refuses("quadrille_type", [](auto &call) { call.type = 99; });
    refuses("quadrille_op", [](auto &call) { call.op = -1; });
    refuses("`output` is NULL", [](auto &call) { call.output = nullptr; });
    refuses("overlap", [](auto &call) { call.input = (int32_t *)call.output + 1; });
    refuses("so long", [](auto &call) { call.count = 1ull << 62; });
    refuses("list of counts", [](auto &call) { call.counts = counts; });
    refuses("reserved", [](auto &call) { call.reserved[3] = 1; });
    refuses("host memory", [](auto &call) { call.stream = &call; });
    refuses("no_such", [](auto &call) { call.algorithm = "allreduce/no_such"; });
    refuses("512 MiB", [](auto &call) { call.algorithm = "c/tests/huge.star"; });
    refuses("root", [](auto &call) { call.kind = QUADRILLE_BROADCAST, call.root = RANKS; });
    refuses("buffered", [](auto &call) {
        call.kind = QUADRILLE_ALLGATHER, call.algorithm = "examples/bugs/send_first_ring.star";
    });
}

static void aborts_from_another_thread() {
    quadrille_comm *comm = join();
    int32_t value;
    quadrille_call call = of(QUADRILLE_RECV, nullptr, &value);
    std::thread other([&] {
        usleep(50000);
        if (me == 2) OK(quadrille_abort(comm, "enough"));
    });
    EXPECT(quadrille_run(comm, &call) == QUADRILLE_ABORTED && says("enough") && quadrille_error_rank() == 2);
    other.join();
    quadrille_destroy(comm);
}

// The message is large so that survivors write to a closed socket, which must raise no SIGPIPE.
static void survives_a_death() {
    quadrille_comm *comm = join();
    if (me == 3) usleep(100000), raise(SIGKILL);
    Ints values(1 << 22, me);
    quadrille_call call = of(QUADRILLE_ALLREDUCE, values.data(), values.data(), values.size());
    quadrille_request *request;
    OK(quadrille_post(comm, &call, &request));
    EXPECT(quadrille_wait(request) == QUADRILLE_PEER_FAILED && quadrille_error_rank() == 3);
    OK(quadrille_shrink(&comm));
    values[0] = me, call.count = 1;
    OK(quadrille_run(comm, &call));
    EXPECT(quadrille_size(comm) == 3 && values[0] == 3);
    quadrille_destroy(comm);
}

static void without_a_job() {
    quadrille_comm *comm = (quadrille_comm *)&options;
    EXPECT(quadrille_join(nullptr, &comm) == QUADRILLE_INVALID_ARGUMENT && says("launcher") && !comm);
    quadrille_options bad = {};
    bad.timeout_seconds = -1;
    EXPECT(quadrille_join(&bad, &comm) == QUADRILLE_INVALID_ARGUMENT && says("timeout_seconds"));
    bad.rules = "absent.toml";
    EXPECT(quadrille_join(&bad, &comm) == QUADRILLE_INVALID_ARGUMENT && says("absent.toml"));
    EXPECT(quadrille_run(nullptr, nullptr) == QUADRILLE_INVALID_ARGUMENT && quadrille_error_rank() == -1);
    EXPECT(quadrille_wait(nullptr) == QUADRILLE_INVALID_ARGUMENT && quadrille_rank(nullptr) == -1);
    EXPECT(quadrille_shrink(&comm) == QUADRILLE_INVALID_ARGUMENT);
    quadrille_destroy(nullptr);
    EXPECT(strcmp(quadrille_version(), VERSION) == 0);
}

int main(int, char **arguments) {
    options.backend = arguments[1], options.timeout_seconds = 60;
    joined = (pthread_barrier_t *)mmap(nullptr, sizeof *joined, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(joined, &shared, RANKS);
    pid_t ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        if ((ranks[rank] = fork()) != 0) continue;
        // If one rank fails, the others must not wait at the barrier for ever.
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        me = rank;
        without_a_job();
        quadrille_comm *comm = join();
        every_kind(comm);
        every_type_and_op(comm);
        uneven_and_in_place(comm);
        requests_and_splits(comm);
        quadrille_destroy(comm);
        bad_calls();
        aborts_from_another_thread();
        survives_a_death();
        return 0;
    }
    for (int rank = 0; rank < RANKS; rank++) {
        int status;
        EXPECT(waitpid(ranks[rank], &status, 0) > 0 && status == (rank == 3 ? SIGKILL : 0));
    }
    printf("ok: the C interface on %s\n", options.backend);
}
