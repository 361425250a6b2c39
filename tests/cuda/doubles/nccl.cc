// NCCL between processes of one host, through files, with the rules of its manual.
//
// A send holds up its stream until it is received, and a communicator runs one group at a time, in
// the order of the calls. Both ends must agree on the kind, dtype and count. A call that does not
// block reaches its stream only when ncclCommGetAsyncError has reported success. An abort waits for
// the whole GPU, and so for ever if a communicator outside its group has work under way.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "io/file.h"
#include "tests/cuda/doubles/device.h"
#include "tests/cuda/harness/blocks.h"

// Never freed, since aborted work may still name it.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  std::string folder;
  int rank;
  int size;
  bool blocking;
  bool ended = false;
  std::map<std::pair<int, bool>, int64_t>
      messages;  // By the other rank, and whether they are sent.
  int64_t queued = 0;
  int64_t finished = 0;
  int polls_left = 0;
  std::function<bool()> unsettled;
};

namespace lockstep::doubles {
namespace {

// One direction between two ranks.
struct Message {
  bool Advance() {
    if (done) return true;
    if (source && !written) {
      std::ofstream(path + ".part") << header << std::string_view(source, bytes);
      std::filesystem::rename(path + ".part", path);
      written = true;
    }
    if (source) return done = !std::filesystem::exists(path);
    if (!std::filesystem::exists(path)) return false;
    received = ReadFile(path);
    if (!received.starts_with(header)) harness::Die(("NCCL calls do not match: " + header).c_str());
    received.erase(0, header.size());
    return done = std::filesystem::remove(path);
  }

  std::string path;
  std::string header;
  const char* source;  // Null at the receiver.
  size_t bytes;
  bool written = false;
  bool done = false;
  std::string received;
};

struct Operation {
  std::vector<Message> messages;
  std::function<void(const std::vector<Message>&)> finish;
};

struct Group {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
  bool aborts = false;
};

thread_local std::optional<Group> open_group;

std::vector<ncclComm_t> communicators;

ncclResult_t FinishAbort() {
  auto lock = Enter();
  const auto is_busy = [](ncclComm_t comm) {
    return !comm->ended && comm->queued != comm->finished;
  };
  const bool hangs = TheControls().abort_hangs || std::ranges::any_of(communicators, is_busy);
  if (std::ranges::all_of(communicators, &ncclComm::ended))
    std::fputs("NCCL's double has no communicator left\n", stderr);
  lock.unlock();
  if (!hangs) return ncclSuccess;
  for (;;) pause();
}

// If LOCKSTEP_STALLED_RANK names this rank, its GPU stops some way into the job.
bool HasStalled() {
  const char* stalled = std::getenv("LOCKSTEP_STALLED_RANK");
  const char* own = std::getenv("OMPI_COMM_WORLD_RANK");
  return stalled && own && std::string_view(stalled) == own && TheControls().nccl_calls > 12;
}

size_t SizeOf(ncclDataType_t type) { return type == ncclInt64 ? 8 : (type == ncclFloat32 ? 4 : 1); }

Message MessageOf(ncclComm_t comm, int from, int to, const char* kind, size_t count,
                  ncclDataType_t type, const void* source) {
  return {absl::StrCat(comm->folder, "/", from, "-", to, "-",
                       comm->messages[{source ? to : from, source != nullptr}]++),
          absl::StrCat(kind, " ", count, " ", type, "\n"), static_cast<const char*>(source),
          count * SizeOf(type)};
}

ncclResult_t Submit(Group group) {
  if (group.aborts) return FinishAbort();
  ncclComm_t comm = group.comm;
  if (comm == nullptr) return ncclSuccess;
  const auto step = [comm, turn = comm->queued++, stalled = HasStalled(),
                     operations =
                         std::make_shared<std::vector<Operation>>(std::move(group.operations))] {
    if (comm->ended) return true;
    if (stalled || turn != comm->finished) return false;
    bool all = true;
    for (Operation& operation : *operations) {
      for (Message& message : operation.messages) all &= message.Advance();
    }
    if (!all) return false;
    for (const Operation& operation : *operations) {
      if (operation.finish) operation.finish(operation.messages);
    }
    ++comm->finished;
    return true;
  };
  if (!TheControls().computes) ++comm->finished;
  comm->unsettled = [=, stream = group.stream] { return Enqueue(stream, step); };
  if (comm->blocking)
    return std::exchange(comm->unsettled, nullptr)() ? ncclSuccess : ncclInvalidArgument;
  comm->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t Add(ncclComm_t comm, cudaStream_t stream, Operation operation) {
  if (comm->ended || comm->polls_left > 0) return ncclInvalidUsage;
  ++TheControls().nccl_calls;
  if (!open_group) return Submit({comm, stream, {std::move(operation)}});
  if (open_group->comm && (open_group->comm != comm || open_group->stream != stream))
    return ncclInvalidUsage;
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->operations.push_back(std::move(operation));
  return ncclSuccess;
}

// Each rank shows all others its input. `result` makes the output from them.
ncclResult_t Collective(const char* kind, const void* in, size_t in_count, void* out,
                        size_t out_count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
                        const std::function<std::string(const std::vector<std::string>&)>& result) {
  const auto lock = Enter();
  const auto* from = static_cast<const char*>(in);
  const auto* to = static_cast<const char*>(out);
  const size_t in_bytes = in_count * SizeOf(type);
  const size_t out_bytes = out_count * SizeOf(type);
  if (!IsAddressable(in, in_bytes) || !IsAddressable(out, out_bytes)) return ncclInvalidArgument;
  const bool in_place = in_bytes == out_bytes
                            ? from == to
                            : (in_bytes < out_bytes ? from == to + comm->rank * in_bytes
                                                    : to == from + comm->rank * out_bytes);
  if (!in_place && from < to + out_bytes && to < from + in_bytes) return ncclInvalidArgument;
  TheControls().nccl_bytes += static_cast<int64_t>(std::max(in_bytes, out_bytes));
  Operation operation;
  for (int rank = 0; rank < comm->size; ++rank) {
    operation.messages.push_back(MessageOf(comm, comm->rank, rank, kind, in_count, type, in));

    operation.messages.push_back(MessageOf(comm, rank, comm->rank, kind, in_count, type, nullptr));
  }
  operation.finish = [=](const std::vector<Message>& messages) {
    std::vector<std::string> inputs;
    for (size_t i = 1; i < messages.size(); i += 2) inputs.push_back(messages[i].received);
    result(inputs).copy(static_cast<char*>(out), out_bytes);
  };
  return Add(comm, stream, std::move(operation));
}

template <typename T>
std::string SumAs(const std::vector<std::string>& inputs) {
  std::string total = inputs.back();
  for (size_t rank = 0; rank + 1 < inputs.size(); ++rank) {
    for (size_t i = 0; i < total.size() / sizeof(T); ++i)
      reinterpret_cast<T*>(total.data())[i] += reinterpret_cast<const T*>(inputs[rank].data())[i];
  }
  return total;
}

ncclResult_t Sum(const char* kind, const void* in, size_t in_count, void* out, size_t out_count,
                 ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (op != ncclSum || SizeOf(type) == 1 ||
      (reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(out)) % SizeOf(type) != 0)
    return ncclInvalidArgument;
  const size_t start = in_count == out_count ? 0 : comm->rank * out_count * SizeOf(type);
  return Collective(
      kind, in, in_count, out, out_count, type, comm, stream, [=](const auto& inputs) {
        return (type == ncclInt64 ? SumAs<uint64_t>(inputs) : SumAs<float>(inputs)).substr(start);
      });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "a test double"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int count = 0;
  *id = {};
  absl::StrCat("nccl-", getpid(), "-", ++count).copy(id->internal, sizeof(id->internal) - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (rank < 0 || rank >= size || id.internal[0] == 0 || config->size != sizeof(*config))
    return ncclInvalidArgument;
  const char* scratch = std::getenv("TEST_TMPDIR");
  *comm = new ncclComm{JoinPath(scratch ? scratch : "/tmp", id.internal), rank, size,
                       config->blocking != 0};
  communicators.push_back(*comm);
  if (TheControls().computes) MakeFolders((*comm)->folder);
  RunInBackground();
  (*comm)->polls_left = (*comm)->blocking ? 0 : 2;
  return (*comm)->blocking ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto lock = Enter();
  if (comm->ended) return ncclInvalidArgument;
  comm->polls_left = std::max(0, comm->polls_left - 1);
  *state = TheControls().network_fails ? ncclRemoteError
                                       : (comm->polls_left > 0 ? ncclInProgress : ncclSuccess);
  if (*state == ncclSuccess && comm->unsettled && !std::exchange(comm->unsettled, nullptr)())
    *state = ncclInvalidArgument;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return comm->ended ? ncclInvalidArgument : ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const auto lock = Enter();
  if (comm->finished != comm->queued)
    harness::Die("a communicator was destroyed with work under way");
  return std::exchange(comm->ended, true) ? ncclInvalidArgument : ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  auto lock = Enter();
  ++TheControls().aborts;
  if (std::exchange(comm->ended, true)) return ncclInvalidArgument;
  lock.unlock();
  if (!open_group) return FinishAbort();
  open_group->aborts = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  return std::exchange(open_group, Group{}) ? ncclInvalidUsage : ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const auto lock = Enter();
  return open_group ? Submit(*std::exchange(open_group, std::nullopt)) : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Sum("all-reduce", in, count, out, count, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Sum("reduce-scatter", in, count * comm->size, out, count, type, op, comm, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective("all-gather", in, count, out, count * comm->size, type, comm, stream,
                    [](const auto& inputs) {
                      std::string all;
                      for (const std::string& input : inputs) all += input;
                      return all;
                    });
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Collective("broadcast", in, count, out, count, type, comm, stream,
                    [=](const auto& inputs) { return inputs.at(root); });
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const auto lock = Enter();
  if (peer < 0 || peer >= comm->size || !IsAddressable(in, count * SizeOf(type)))
    return ncclInvalidArgument;
  return Add(comm, stream, {{MessageOf(comm, comm->rank, peer, "message", count, type, in)}});
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const auto lock = Enter();
  if (peer < 0 || peer >= comm->size || !IsAddressable(out, count * SizeOf(type)))
    return ncclInvalidArgument;
  return Add(comm, stream,
             {{MessageOf(comm, peer, comm->rank, "message", count, type, nullptr)},
              [=](const auto& messages) {
                messages[0].received.copy(static_cast<char*>(out), messages[0].bytes);
              }});
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace lockstep::doubles
