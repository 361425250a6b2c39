// Each transfer on real MPI, whole and in pieces.
#include <numeric>

#include "core/memory/buffer.h"
#include "core/testing.h"
#include "distributed/host.h"
#include "distributed/mpi_world.h"
#include "distributed/stream.h"
#include "distributed/transport/mpi_communicator.h"

namespace lockstep::distributed {
namespace {

void Finish(const std::unique_ptr<Request>& request) {
  while (!request->Done()) {
  }
}

TEST(Communicator, EachTransferGivesTheRightValues) {
  constexpr int64_t kEach = 7;
  for (const int64_t piece : {3, 1000}) {
    const auto world = MakeMpiCommunicator(piece);
    const int64_t ranks = world->size();
    const int64_t rank = world->rank();
    std::vector<int64_t> values(kEach * ranks);
    // Element i of rank r is 1000 r + i.
    const auto fresh = [&] {
      std::iota(values.begin(), values.end(), 1000 * rank);
      return Span{values.data(), DType::kI64, std::ssize(values)};
    };
    const auto expect = [&](int64_t begin, int64_t end, const auto& value) {
      for (int64_t i = begin; i < end; ++i) EXPECT_EQ(values[i], value(i)) << i;
    };
    const auto sum = [&](int64_t i) { return 500 * ranks * (ranks - 1) + ranks * i; };
    Finish(world->AllReduce(fresh()));
    expect(0, kEach * ranks, sum);
    Finish(world->ReduceScatter(fresh()));
    expect(kEach * rank, kEach * (rank + 1), sum);
    Finish(world->AllGather(fresh()));
    expect(0, kEach * ranks, [](int64_t i) { return 1000 * (i / kEach) + i; });
    Finish(world->Broadcast(fresh(), 1));
    expect(0, kEach * ranks, [](int64_t i) { return 1000 + i; });
    const auto sent = world->Send(fresh().Part(kEach, kEach), static_cast<int>((rank + 1) % ranks));
    const int64_t before = (rank + ranks - 1) % ranks;
    Finish(world->Receive({values.data(), DType::kI64, kEach}, static_cast<int>(before)));
    Finish(sent);
    expect(0, kEach, [&](int64_t i) { return 1000 * before + kEach + i; });
  }
}

TEST(Communicator, ABufferMayPassTwoToThe31Elements) {
  constexpr int64_t kCount = (int64_t{1} << 31) + 5;
  const auto pair = MpiWorld()->Split(MpiWorld()->rank() < 2 ? 0 : 1);
  if (MpiWorld()->rank() >= 2) return;
  const Buffer buffer(kCount);
  buffer.data()[kCount - 1] = static_cast<std::byte>(1 + pair->rank());
  Finish(pair->Broadcast({buffer.data(), DType::kBool, kCount}, 0));
  EXPECT_EQ(buffer.data()[kCount - 1], std::byte{1});
}

TEST(Stream, AMessageThatIsTakenForAnotherNamesBothRanks) {
  const Mesh mesh(MpiWorld(), {.pipeline_degree = MpiWorld()->size()});
  const int rank = MpiWorld()->rank();
  if (rank > 1) return;
  const auto value = std::make_shared<int64_t>();
  const auto message =
      Stream::Post(rank == 0 ? Stream::Direction::kSend : Stream::Direction::kReceive,
                   {value.get(), DType::kI64, 1}, 1 - rank, rank == 0 ? "apples" : "pears", value);
  const std::string failure = FailureOf([&] { Stream::Await(*message, "trading"); });
  if (rank == 1) {
    EXPECT_THAT(failure, testing::EndsWith(
                             "out of step: rank 0 is sending apples; rank 1 is receiving pears"));
  }
}

TEST(Stream, RanksThatAreOutOfStepAreAllNamed) {
  const Mesh mesh(MpiWorld());
  const std::string failure = FailureOf([] { Barrier(IsRankZero() ? "saving" : "training"); });
  EXPECT_THAT(failure,
              testing::ContainsRegex("out of step: rank 0 is saving; ranks? 1.* training"));
}

}  // namespace
}  // namespace lockstep::distributed
