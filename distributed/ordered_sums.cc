#include "distributed/ordered_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "core/error.h"
#include "core/memory/buffer.h"
#include "distributed/buckets.h"
#include "distributed/stream.h"

namespace lockstep::distributed {
namespace {

void AddTo(const kernels::Array& total, const kernels::Array& term, Subnormals subnormals) {
  kernels::BackendFor(CurrentDevice()).binary(kernels::Binary::kAdd, total, term, total);
  if (subnormals == Subnormals::kKept || CurrentDevice() != Device::kCpu) return;
  for (float& x : std::span(total.as<float>(), total.size())) {
    if (std::abs(x) < std::numeric_limits<float>::min()) x = std::copysign(0.0F, x);
  }
}

// In a binary tree, whose left side is complete.
void AddInTree(std::span<const Span> terms, const kernels::Array& total, Subnormals subnormals) {
  const kernels::Backend& backend = kernels::BackendFor(CurrentDevice());
  if (terms.size() == 1) return backend.cast(ArrayOf(terms[0]), total);
  const size_t left = std::bit_floor(terms.size() - 1);
  AddInTree(terms.first(left), total, subnormals);
  if (terms.size() == left + 1) return AddTo(total, ArrayOf(terms.back()), subnormals);
  const Buffer buffer(total.size() * SizeOf(total.dtype), CurrentDevice());
  const kernels::Array right{buffer.data(), total.dtype, total.extents};
  AddInTree(terms.subspan(left), right, subnormals);
  AddTo(total, right, subnormals);
}

void AddUp(const std::vector<Span>& terms, Span sum, Subnormals subnormals = Subnormals::kKept) {
  const DType wide = IsFloat(sum.dtype) ? DType::kF32 : sum.dtype;
  const Buffer buffer(sum.count * SizeOf(wide), CurrentDevice());
  const kernels::Array total{buffer.data(), wide, {sum.count}};
  AddInTree(terms, total, IsFloat(wide) ? subnormals : Subnormals::kKept);
  kernels::BackendFor(CurrentDevice()).cast(total, ArrayOf(sum));
}

// Each rank adds up a piece of `each` elements. `sum` takes all the pieces, or else only its own.
void SumInPieces(Span term, int64_t each, bool gathers, Span sum, const std::string& name,
                 Subnormals subnormals) {
  const Group group(Axis::kTensor);
  const auto piece_of = [&](int rank) {
    const int64_t start = std::min(term.count, rank * each);
    return term.Part(start, std::min(each, term.count - start));
  };
  const Span own = piece_of(group.rank());
  const auto buffer =
      std::make_shared<Buffer>(each * group.size() * SizeOf(term.dtype), CurrentDevice());
  const Span staged{buffer->data(), term.dtype, each * group.size()};
  std::vector<Span> terms;
  for (int rank = 0; rank < group.size(); ++rank)
    terms.push_back(rank == group.rank() ? own : staged.Part(rank * each, own.count));
  const std::string what =
      absl::StrCat("summing ", name, " (", term.dtype, "[", term.count, "]) over the tensor ranks");
  Stream::Add(
      {.axis = Axis::kTensor,
       .what = what,
       .start =
           [&](Communicator& ranks) {
             std::vector<Communicator::Message> sends;
             std::vector<Communicator::Message> receives;
             for (int rank = 0; rank < group.size(); ++rank) {
               if (rank == group.rank()) continue;
               receives.push_back({terms[rank], rank});
               sends.push_back({piece_of(rank), rank});
             }
             return ranks.Exchange(sends, receives);
           },
       .after =
           [&, buffer] { AddUp(terms, staged.Part(group.rank() * each, own.count), subnormals); }});
  if (gathers) {
    Stream::Add({.axis = Axis::kTensor,
                 .what = what,
                 .start = [staged, buffer](Communicator& ranks) { return ranks.AllGather(staged); },
                 .collective = false});
  }
  Stream::Wait();
  const Span result =
      gathers ? staged.Part(0, sum.count) : staged.Part(group.rank() * each, own.count);
  if (result.count < sum.count) kernels::BackendFor(CurrentDevice()).fill(0, ArrayOf(sum));
  Copy(result, sum.Part(0, result.count));
}

}  // namespace

void SumOverTensorRanks(Span term, Span sum, const std::string& name, Subnormals subnormals) {
  SumInPieces(term, CeilDiv(term.count, Group(Axis::kTensor).size()), /*gathers=*/true, sum, name,
              subnormals);
}

void SumOwnPieceOverTensorRanks(Span term, Span piece, const std::string& name,
                                Subnormals subnormals) {
  SumInPieces(term, piece.count, /*gathers=*/false, piece, name, subnormals);
}

void SumAmong(Span values, const std::vector<int>& sources, const std::vector<int>& holders,
              const std::string& name) {
  const int own = Group(Axis::kPipeline).rank();
  std::set<int> partners(sources.begin(), sources.end());
  if (partners.contains(own)) partners.insert(holders.begin(), holders.end());
  partners.erase(own);
  const int64_t round = SizesOfTransfers().round;
  for (int64_t at = 0; at < values.count; at += round) {
    const Span piece = values.Part(at, std::min(round, values.count - at));
    const auto buffer =
        std::make_shared<Buffer>(piece.bytes() * std::ssize(sources), CurrentDevice());
    std::vector<Span> terms;
    for (const int source : sources) {
      terms.push_back(source == own ? piece
                                    : Span{buffer->data() + piece.bytes() * terms.size(),
                                           piece.dtype, piece.count});
    }
    Stream::Add({.axis = Axis::kPipeline,
                 .what = "sharing " + name + " with the other stages that hold it",
                 .start =
                     [&](Communicator& ranks) {
                       std::vector<Communicator::Message> sends;
                       std::vector<Communicator::Message> receives;
                       for (size_t i = 0; i < sources.size(); ++i) {
                         if (sources[i] != own) receives.push_back({terms[i], sources[i]});
                       }
                       for (const int holder : holders) {
                         if (holder != own && std::ranges::binary_search(sources, own))
                           sends.push_back({piece, holder});
                       }
                       return ranks.Exchange(sends, receives);
                     },
                 .after = [&, buffer] { AddUp(terms, piece); },
                 .collective = false,
                 .partners = partners});
    Stream::Wait();
  }
}

}  // namespace lockstep::distributed
