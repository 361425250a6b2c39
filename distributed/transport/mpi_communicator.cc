#include "distributed/transport/mpi_communicator.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "distributed/transport/mpi_calls.h"

namespace lockstep::distributed {
namespace {

MPI_Datatype TypeOf(DType dtype) {
  if (dtype == DType::kF32) return MPI_FLOAT;
  if (dtype == DType::kI64) return MPI_INT64_T;
  return SizeOf(dtype) == 2 ? MPI_UINT16_T : MPI_UINT8_T;
}

MPI_Datatype SummedType(DType dtype) {
  Require(dtype == DType::kF32 || dtype == DType::kI64, "a sum over ranks takes f32 or i64, not ",
          dtype);
  return TypeOf(dtype);
}

struct MpiRequest final : Request {
  bool Done() override {
    const std::scoped_lock lock(MpiMutex());
    int done = 0;
    CheckMpi(
        MPI_Testall(static_cast<int>(pieces.size()), pieces.data(), &done, MPI_STATUSES_IGNORE));
    return done != 0;
  }

  std::vector<MPI_Request> pieces;
};

class MpiCommunicator final : public Communicator {
 public:
  // Owns `comm`.
  MpiCommunicator(MPI_Comm comm, int64_t piece) : comm_(comm), piece_(piece) {
    const std::scoped_lock lock(MpiMutex());
    CheckMpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    CheckMpi(MPI_Comm_rank(comm_, &rank_));
    CheckMpi(MPI_Comm_size(comm_, &size_));
  }

  ~MpiCommunicator() override {
    const std::scoped_lock lock(MpiMutex());
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0) MPI_Comm_free(&comm_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Communicator> Split(int color) override {
    MPI_Comm part = MPI_COMM_NULL;
    const std::string what = "forming groups of ranks";
    MeetRanks(comm_, {what});
    CallBlocking(what, [&] { return MPI_Comm_split(comm_, color, rank_, &part); });
    return std::make_unique<MpiCommunicator>(part, piece_);
  }

  std::unique_ptr<Request> AllReduce(Span values) override {
    return InPieces(values, 1, [&](void* data, int count, int /*part*/, MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, data, count, SummedType(values.dtype), MPI_SUM, comm_,
                            request);
    });
  }

  // Open MPI's own asynchronous one would send everything through rank 0.
  std::unique_ptr<Request> ReduceScatter(Span parts) override {
    return InPieces(parts, size_, [&](void* data, int count, int part, MPI_Request* request) {
      return MPI_Ireduce(part == rank_ ? MPI_IN_PLACE : data, part == rank_ ? data : nullptr, count,
                         SummedType(parts.dtype), MPI_SUM, part, comm_, request);
    });
  }

  std::unique_ptr<Request> AllGather(Span parts) override {
    if (parts.count <= piece_) {
      return InPieces(parts, 1, [&](void* data, int count, int /*part*/, MPI_Request* request) {
        return MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, data, count / size_,
                              TypeOf(parts.dtype), comm_, request);
      });
    }
    return InPieces(parts, size_, [&](void* data, int count, int part, MPI_Request* request) {
      return MPI_Ibcast(data, count, TypeOf(parts.dtype), part, comm_, request);
    });
  }

  std::unique_ptr<Request> Broadcast(Span values, int root) override {
    return InPieces(values, 1, [&](void* data, int count, int /*part*/, MPI_Request* request) {
      return MPI_Ibcast(data, count, TypeOf(values.dtype), root, comm_, request);
    });
  }

  std::unique_ptr<Request> Send(Span values, int to) override {
    return InPieces(values, 1, [&](void* data, int count, int /*part*/, MPI_Request* request) {
      return MPI_Isend(data, count, TypeOf(values.dtype), to, 0, comm_, request);
    });
  }

  std::unique_ptr<Request> Receive(Span values, int from) override {
    return InPieces(values, 1, [&](void* data, int count, int /*part*/, MPI_Request* request) {
      return MPI_Irecv(data, count, TypeOf(values.dtype), from, 0, comm_, request);
    });
  }

 private:
  // Calls `start` on each piece of each of the equal parts.
  template <typename Start>
  std::unique_ptr<Request> InPieces(Span values, int parts, const Start& start) const {
    Require(values.count % parts == 0, values.count, " elements do not divide among ", parts,
            " ranks");
    auto request = std::make_unique<MpiRequest>();
    const std::scoped_lock lock(MpiMutex());
    const int64_t each = values.count / parts;
    for (int part = 0; part < parts; ++part) {
      for (int64_t at = 0; at < each; at += piece_) {
        const Span piece = values.Part(part * each + at, std::min(piece_, each - at));
        CheckMpi(start(piece.data, static_cast<int>(piece.count), part,
                       &request->pieces.emplace_back()));
      }
    }
    return request;
  }

  MPI_Comm comm_;
  int64_t piece_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

std::unique_ptr<Communicator> MakeMpiCommunicator(int64_t piece) {
  MPI_Comm comm = MPI_COMM_NULL;
  CallBlocking("connecting the ranks", [&] { return MPI_Comm_dup(MPI_COMM_WORLD, &comm); });
  return std::make_unique<MpiCommunicator>(comm, piece);
}

}  // namespace lockstep::distributed
