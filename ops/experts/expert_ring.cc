#include "ops/experts/expert_ring.h"

#include <algorithm>

#include "distributed/buckets.h"
#include "distributed/host.h"
#include "distributed/stream.h"
#include "ops/core/infer.h"
#include "ops/experts/expert_kernels.h"
#include "ops/math/linear_part.h"
#include "ops/state/collectives.h"

namespace lockstep {
namespace {

using distributed::Axis;
using distributed::Communicator;
using Arrays = std::vector<kernels::Array>;

Arrays RowsOfEach(Arrays arrays, distributed::Range rows) {
  for (kernels::Array& array : arrays) array = PartOf(array, rows);
  return arrays;
}

Arrays NewLikeEach(Arrays arrays, int64_t rows, RowScratch& scratch) {
  for (kernels::Array& array : arrays) array = scratch.New(array.dtype, rows, array.columns());
  return arrays;
}

// Both ends know which are empty.
std::vector<Communicator::Message> MessagesOf(const Arrays& arrays, int rank) {
  std::vector<Communicator::Message> messages;
  for (const kernels::Array& array : arrays) {
    if (array.size() > 0) messages.push_back({distributed::SpanOf(array), rank});
  }
  return messages;
}

void SwapRows(const Arrays& sent, int to, const Arrays& received, int from, std::string what) {
  distributed::Stream::Add({Axis::kExpert, std::move(what), [&](Communicator& ranks) {
                              return ranks.Exchange(MessagesOf(sent, to),
                                                    MessagesOf(received, from));
                            }});
  distributed::Stream::Wait();
}

}  // namespace

void ServeExpertRanks(const kernels::Array& starts, const Arrays& in, const Arrays& out,
                      const std::string& name, absl::FunctionRef<void(const VisitingRows&)> serve) {
  Require(distributed::Group(Axis::kExpert).size() > 1, "the mesh has no expert ranks");
  const distributed::Group ranks(Axis::kExpert);
  const int own = ranks.rank();
  const int64_t each = starts.size();
  const int64_t held = (each - 1) / ranks.size();
  std::vector<int64_t> all(each * ranks.size());
  std::ranges::copy(RowStarts(starts, in[0].rows()), all.begin() + own * each);
  distributed::SumOverRanks(all, "counting the tokens of " + name, Axis::kExpert);
  const auto starts_at = [&](int source, int holder) {
    return std::span(all).subspan(source * each + holder * held, held + 1);
  };
  for (int turn = 0; turn < ranks.size(); ++turn) {
    const int to = (own + turn) % ranks.size();
    const int from = (own + ranks.size() - turn) % ranks.size();
    const std::span<const int64_t> leaving = starts_at(own, to);
    const distributed::Range rows{leaving.front(), leaving.back() - leaving.front()};
    const std::span<const int64_t> coming = starts_at(from, own);
    VisitingRows visit{{}, RowsOfEach(in, rows), RowsOfEach(out, rows)};
    for (const int64_t start : coming) visit.starts.push_back(start - coming.front());
    if (turn == 0) {
      serve(visit);
      continue;
    }
    RowScratch scratch;
    const Arrays sent = std::exchange(visit.in, NewLikeEach(in, visit.starts.back(), scratch));
    const Arrays back = std::exchange(visit.out, NewLikeEach(out, visit.starts.back(), scratch));
    SwapRows(sent, to, visit.in, from, "sending tokens to " + name);
    serve(visit);
    SwapRows(visit.out, from, back, to, "returning tokens from " + name);
  }
}

void CheckExpertRanks(const TensorType& starts, int64_t held, const Attrs& attrs) {
  attrs.String("name");
  const int ranks = distributed::Group(Axis::kExpert).size();
  // A stored program is checked before it has its ranks.
  Require(ranks == 1 || Width(starts) == held * ranks + 1, "the mesh has ", ranks,
          " expert ranks, which with ", held, " experts each do not hold ", Width(starts) - 1);
}

double BytesToExpertRanks(const kernels::Array& rows, int matrices) {
  return matrices *
         BytesForOthers(static_cast<double>(distributed::SpanOf(rows).bytes()), Axis::kExpert);
}

}  // namespace lockstep
