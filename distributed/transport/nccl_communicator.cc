#include "distributed/transport/nccl_communicator.h"

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <future>
#include <iostream>
#include <set>
#include <thread>

#include "core/error.h"
#include "core/text.h"
#include "distributed/health/activity.h"
#include "distributed/mesh.h"
#include "kernels/cuda/event.h"
#include "kernels/cuda/runtime.h"

namespace lockstep::distributed {
namespace {

using kernels::cuda::CurrentStream;
using kernels::cuda::GpuMutex;

constexpr double kAbortSeconds = 20;

ncclDataType_t SummedType(DType dtype) {
  Require(dtype == DType::kF32 || dtype == DType::kI64, "a sum over ranks takes f32 or i64, not ",
          dtype);
  return dtype == DType::kF32 ? ncclFloat32 : ncclInt64;
}

class NcclCommunicator;

std::set<NcclCommunicator*>& Live() {
  static auto* const live = new std::set<NcclCommunicator*>;
  return *live;
}

// No call blocks, so that even connecting has a deadline. What is not summed goes as bytes.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Communicator& host, double timeout_seconds, [[maybe_unused]] bool is_channel)
      : rank_(host.rank()), size_(host.size()), timeout_(timeout_seconds) {
    const std::scoped_lock lock(GpuMutex());
    CurrentStream();  // Chooses the GPU for this thread.
    // Either start may wait for the whole GPU, and so for a pending receive if it came later.
    kernels::cuda::StartCublas();
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
    ncclUniqueId id{};
    if (rank_ == 0) Check(ncclGetUniqueId(&id));
    const std::unique_ptr<Request> request = host.Broadcast({&id, DType::kBool, sizeof(id)}, 0);
    Poll([&] { return request->Done(); });
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
    // The ranks start their channels' kernels in no common order, so all must fit the GPU at once.
    if (is_channel) config.maxCTAs = 4;
#endif
    Finish(ncclCommInitRankConfig(&comm_, size_, id, rank_, &config));
    Live().insert(this);
    kernels::cuda::SetWatchdog(WatchAll);
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // After a failure, the other ranks may never finish what is queued.
  ~NcclCommunicator() override {
    const std::scoped_lock lock(GpuMutex());
    try {
      if (comm_ && std::uncaught_exceptions() == 0) {
        kernels::cuda::Gpu().Synchronize();
        Finish(ncclCommFinalize(comm_));
        Check(ncclCommDestroy(std::exchange(comm_, nullptr)));
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
    if (comm_) AbortAll("");
    Live().erase(this);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Communicator> Split(int /*color*/) override {
    Fail("split the host's communicator, and make one for the GPUs from the part");
  }

  std::unique_ptr<Request> AllReduce(Span values) override {
    return Queue("a sum", [&](cudaStream_t stream) {
      return ncclAllReduce(values.data, values.data, values.count, SummedType(values.dtype),
                           ncclSum, comm_, stream);
    });
  }

  std::unique_ptr<Request> ReduceScatter(Span parts) override {
    const Span own = OwnPart(parts);
    return Queue("a scattered sum", [&](cudaStream_t stream) {
      return ncclReduceScatter(parts.data, own.data, own.count, SummedType(parts.dtype), ncclSum,
                               comm_, stream);
    });
  }

  std::unique_ptr<Request> AllGather(Span parts) override {
    const Span own = OwnPart(parts);
    return Queue("a gather", [&](cudaStream_t stream) {
      return ncclAllGather(own.data, parts.data, own.bytes(), ncclUint8, comm_, stream);
    });
  }

  std::unique_ptr<Request> Broadcast(Span values, int root) override {
    return Queue("a broadcast", [&](cudaStream_t stream) {
      return ncclBroadcast(values.data, values.data, values.bytes(), ncclUint8, root, comm_,
                           stream);
    });
  }

  std::unique_ptr<Request> Send(Span values, int to) override {
    return Exchange({{values, to}}, {});
  }
  std::unique_ptr<Request> Receive(Span values, int from) override {
    return Exchange({}, {{values, from}});
  }

  std::unique_ptr<Request> Exchange(const std::vector<Message>& sends,
                                    const std::vector<Message>& receives) override {
    return Queue("a message", [&](cudaStream_t stream) {
      Check(ncclGroupStart());
      // The group is ended even after a failure, or it would take the aborts in.
      ncclResult_t failure = ncclSuccess;
      const auto note = [&](ncclResult_t result) {
        if (result != ncclSuccess && result != ncclInProgress) failure = result;
      };
      for (const Message& m : sends)
        note(ncclSend(m.values.data, m.values.bytes(), ncclUint8, m.rank, comm_, stream));
      for (const Message& m : receives)
        note(ncclRecv(m.values.data, m.values.bytes(), ncclUint8, m.rank, comm_, stream));
      const ncclResult_t end = ncclGroupEnd();
      return failure == ncclSuccess ? end : failure;
    });
  }

 private:
  // An abort waits for the whole GPU, and so for the kernels of the other communicators. In one
  // group, all are told to stop first. Even that may never return, so the cause is printed before,
  // and a timer ends the process. The aborts' own failures would only hide that cause.
  void AbortAll(std::string_view cause) {
    std::vector<ncclComm_t> all;
    const auto take = [&](NcclCommunicator* one) {
      if (one->comm_) all.push_back(std::exchange(one->comm_, nullptr));
    };
    std::ranges::for_each(Live(), take);
    take(this);
    const std::string rank = absl::StrCat("lockstep: rank ", Group(Axis::kWorld).rank());
    std::cerr << absl::StrCat(rank, " cuts its GPU's connections", cause.empty() ? "" : ": ",
                              PrintableMessage(cause), "\n");
    std::promise<void> done;
    const std::chrono::duration<double> patience(std::min(timeout_, kAbortSeconds));
    const std::jthread timer([&, aborted = done.get_future()] {
      if (aborted.wait_for(patience) == std::future_status::ready) return;
      std::cerr << rank + " ends, since NCCL does not stop\n";
      std::_Exit(1);
    });
    ncclGroupStart();
    std::ranges::for_each(all, ncclCommAbort);
    ncclGroupEnd();
    done.set_value();
  }

  static void WatchAll(double seconds) {
    for (NcclCommunicator* communicator : Live()) {
      if (communicator->comm_ == nullptr) continue;
      communicator->IsSettled();
      communicator->CheckDeadline(seconds);
    }
  }

  [[noreturn]] void AbortAndFail(ErrorKind kind, const std::string& message) {
    AbortAll(message);
    Fail(kind, message);
  }

  void Check(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    AbortAndFail(ErrorKind::kUnavailable, absl::StrCat("NCCL failed: ", ncclGetErrorString(result),
                                                       "; ", ncclGetLastError(comm_)));
  }

  void CheckDeadline(double seconds) {
    if (seconds <= timeout_) return;
    const std::optional<Overview> heard = LatestOverview();
    AbortAndFail(ErrorKind::kDeadlineExceeded,
                 absl::StrCat("timed out after ", timeout_, " seconds: the GPU of rank ",
                              Group(Axis::kWorld).rank(),
                              " is waiting for other ranks; the last that it queued was ", last_,
                              heard ? ". On the hosts, " : "", heard ? heard->text : ""));
  }

  bool IsSettled() {
    ncclResult_t state = ncclSuccess;
    Check(ncclCommGetAsyncError(comm_, &state));
    Check(state);
    return state == ncclSuccess;
  }

  void Poll(absl::FunctionRef<bool()> done) {
    const auto start = std::chrono::steady_clock::now();
    while (!done()) {
      CheckDeadline(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      std::this_thread::yield();
    }
  }

  // Only once the call has settled is its work on the stream.
  void Finish(ncclResult_t result) {
    Check(result);
    Poll([&] { return IsSettled(); });
  }

  std::unique_ptr<Request> Queue(const char* what,
                                 absl::FunctionRef<ncclResult_t(cudaStream_t)> call) {
    const std::scoped_lock lock(GpuMutex());
    Require(comm_ != nullptr, "an earlier failure has cut the GPUs' connections");
    last_ = what;
    Finish(call(CurrentStream()));
    return nullptr;
  }

  Span OwnPart(Span parts) const {
    Require(parts.count % size_ == 0, parts.count, " elements do not divide among ", size_,
            " ranks");
    return parts.Part(parts.count / size_ * rank_, parts.count / size_);
  }

  static inline const char* last_ = "a connection";

  const int rank_;
  const int size_;
  const double timeout_;
  ncclComm_t comm_ = nullptr;  // Null once it is aborted.
};

const bool kRegistered = RegisterDeviceCommunicator(MakeNcclCommunicator);

}  // namespace

std::unique_ptr<Communicator> MakeNcclCommunicator(Communicator& host, double timeout_seconds,
                                                   bool is_channel) {
  return std::make_unique<NcclCommunicator>(host, timeout_seconds, is_channel);
}

}  // namespace lockstep::distributed
