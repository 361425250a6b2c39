#include "distributed/buckets.h"

#include "core/error.h"
#include "core/memory/accelerator.h"
#include "core/memory/buffer.h"
#include "distributed/shards.h"
#include "distributed/stream.h"

namespace lockstep::distributed {
namespace {

// The same run of each rank's shard of one array.
struct Segment {
  size_t array;
  int64_t size;    // Of the whole array.
  int64_t offset;  // In a shard.
  int64_t length;
  int64_t at;  // In a part.
};

// One transfer. Its staging buffer has an equal part for each shard.
struct Round {
  // Which of the array's elements `segment` holds for `rank`.
  Range Elements(const Segment& segment, int rank) const {
    const Range shard = ShardOf(segment.size, rank, parts);
    const int64_t start = std::min(shard.start + segment.offset, shard.end());
    return {start, std::min(segment.length, shard.end() - start)};
  }

  Span All() {
    if (buffer.data() == nullptr) buffer = Buffer(length * parts * SizeOf(dtype), CurrentDevice());
    return {buffer.data(), dtype, length * parts};
  }

  Span Staged(const Segment& segment, int rank) {
    return All().Part(rank * length + segment.at, Elements(segment, rank).count);
  }

  DType dtype;
  int parts;
  int64_t length = 0;  // Of a part.
  std::vector<Segment> segments;
  Buffer buffer;
};

// Callers move each out, so that it goes when its transfer has been waited for. A buffer that is
// made in `before` goes in `after`, so on a GPU the communication stream alone uses and reuses it.
std::vector<std::shared_ptr<Round>> Rounds(const std::vector<Span>& arrays, int parts) {
  const int64_t room = RoundUp(SizesOfTransfers().round / parts, kernels::kNormBlock);
  std::vector<std::shared_ptr<Round>> rounds;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const int64_t longest = ShardOf(arrays[i].count, 0, parts).count;
    for (int64_t done = 0; done < longest;) {
      if (rounds.empty() || rounds.back()->dtype != arrays[i].dtype ||
          rounds.back()->length == room) {
        rounds.push_back(std::make_shared<Round>(Round{arrays[i].dtype, parts}));
      }
      Round& round = *rounds.back();
      const int64_t length = std::min(longest - done, room - round.length);
      round.segments.push_back({i, arrays[i].count, done, length, round.length});
      round.length += length;
      done += length;
    }
  }
  return rounds;
}

std::string LabelOf(std::string_view verb, const std::string& name, DType dtype, int64_t count) {
  return absl::StrCat(verb, " ", name, " (", dtype, "[", count, "])");
}

// Packs each array's shards, sums them, and unpacks the part that is this rank's.
void SumPacked(Axis axis, const std::vector<Span>& arrays, const std::string& name, bool scatter) {
  const int own = scatter ? Group(axis).rank() : 0;
  const auto shared = std::make_shared<std::vector<Span>>(arrays);
  for (auto& next : Rounds(arrays, scatter ? Group(axis).size() : 1)) {
    const std::shared_ptr<Round> round = std::move(next);
    const auto place = [=](const Segment& segment, int rank) {
      const Range range = round->Elements(segment, rank);
      return (*shared)[segment.array].Part(range.start, range.count);
    };
    Stream::Add({.axis = axis,
                 .what = LabelOf(scatter ? "scattering the sum of" : "summing", name, round->dtype,
                                 round->length),
                 .start =
                     [=](Communicator& group) {
                       return scatter ? group.ReduceScatter(round->All())
                                      : group.AllReduce(round->All());
                     },
                 .before =
                     [=] {
                       for (const Segment& segment : round->segments) {
                         for (int rank = 0; rank < round->parts; ++rank)
                           Copy(place(segment, rank), round->Staged(segment, rank));
                       }
                     },
                 .after =
                     [=] {
                       for (const Segment& segment : round->segments)
                         Copy(round->Staged(segment, own), place(segment, own));
                       round->buffer = {};
                     }});
  }
}

kernels::Array StatusOf(const ScatteredGradient& source) {
  return {source.status, DType::kI64, {kernels::SummedGradient::kStatusSize}};
}

// Puts a segment's gradient into the staging buffer, as a sum of one term.
void StageGradient(const ScatteredGradient& source, const Segment& segment, Round& round) {
  kernels::Contribution how = source.how;
  how.alone = true;
  for (int rank = 0; rank < round.parts; ++rank) {
    const Range range = round.Elements(segment, rank);
    kernels::BackendFor(CurrentDevice())
        .accumulate_gradient(ArrayOf(source.gradient.Part(range.start, range.count)), how,
                             {ArrayOf(round.Staged(segment, rank)), StatusOf(source)});
  }
}

}  // namespace

TransferSizes SizesOfTransfers() {
  if (TargetsGpu()) return {8 << 20, 4 << 20, 4 << 20, 1 << 30, 16 << 20};
  return {1 << 20, INT64_MAX, 1 << 16, 1 << 20, 1 << 20};
}

void Copy(Span from, Span to) {
  // A GPU's kernel takes many small copies in one launch.
  if (CurrentDevice() == Device::kCpu || from.bytes() > 1 << 20)
    return CopyWithin(CurrentDevice(), from.data, from.bytes(), to.data);
  const kernels::Layout dense{0, {1}};
  kernels::BackendFor(CurrentDevice()).copy({from.count}, ArrayOf(from), dense, ArrayOf(to), dense);
}

void AllReduce(Axis axis, const std::vector<Span>& arrays, const std::string& name) {
  if (Group(axis).size() == 1) return;
  const TransferSizes sizes = SizesOfTransfers();
  std::vector<Span> small;
  for (const Span& array : arrays) {
    if (array.count < sizes.unpacked) {
      small.push_back(array);
      continue;
    }
    for (int64_t at = 0; at < array.count; at += sizes.piece) {
      const Span piece = array.Part(at, std::min(sizes.piece, array.count - at));
      Stream::Add({axis, LabelOf("summing", name, piece.dtype, piece.count),
                   [=](Communicator& group) { return group.AllReduce(piece); }});
    }
  }
  SumPacked(axis, small, name, false);
}

void ReduceScatter(const std::vector<Span>& arrays, const std::string& name) {
  SumPacked(Axis::kSharding, arrays, name, true);
}

void AllGather(const std::vector<Span>& shards, const std::vector<Span>& wholes,
               const std::string& name) {
  const int own = Group(Axis::kSharding).rank();
  const auto from = std::make_shared<std::vector<Span>>(shards);
  const auto to = std::make_shared<std::vector<Span>>(wholes);
  for (auto& next : Rounds(wholes, Group(Axis::kSharding).size())) {
    const std::shared_ptr<Round> round = std::move(next);
    std::vector<const void*> fills;
    for (const Segment& segment : round->segments) fills.push_back(wholes[segment.array].data);
    Stream::Add({.axis = Axis::kSharding,
                 .what = LabelOf("gathering", name, round->dtype, round->length),
                 .start = [=](Communicator& group) { return group.AllGather(round->All()); },
                 .before =
                     [=] {
                       for (const Segment& segment : round->segments) {
                         const Span staged = round->Staged(segment, own);
                         Copy((*from)[segment.array].Part(segment.offset, staged.count), staged);
                       }
                     },
                 .after =
                     [=] {
                       for (const Segment& segment : round->segments) {
                         for (int rank = 0; rank < round->parts; ++rank) {
                           const Range range = round->Elements(segment, rank);
                           Copy(round->Staged(segment, rank),
                                (*to)[segment.array].Part(range.start, range.count));
                         }
                       }
                       round->buffer = {};
                     },
                 .fills = fills});
  }
}

void ScatterGradients(const std::vector<ScatteredGradient>& gradients, const std::string& name) {
  constexpr size_t kStagedAhead = 3;
  const int own = Group(Axis::kSharding).rank();
  std::vector<Span> staged;
  const kernels::Backend& backend = kernels::BackendFor(CurrentDevice());
  for (const ScatteredGradient& source : gradients) {
    staged.push_back({nullptr, source.sum.dtype, source.gradient.count});
    backend.begin_term({ArrayOf(source.sum), StatusOf(source)});
  }
  for (auto& next : Rounds(staged, Group(Axis::kSharding).size())) {
    const std::shared_ptr<Round> round = std::move(next);
    Stream::Wait(kStagedAhead);
    for (const Segment& segment : round->segments)
      StageGradient(gradients[segment.array], segment, *round);
    Stream::Add(
        {.axis = Axis::kSharding,
         .what = LabelOf("scattering the gradient of", name, round->dtype, round->length),
         .start = [=](Communicator& group) { return group.ReduceScatter(round->All()); },
         .after =
             [=, &backend] {
               for (const Segment& segment : round->segments) {
                 const Span term = round->Staged(segment, own);
                 const Span sum = gradients[segment.array].sum.Part(segment.offset, term.count);
                 backend.binary(kernels::Binary::kAdd, ArrayOf(sum), ArrayOf(term), ArrayOf(sum));
               }
             }});
  }
}

}  // namespace lockstep::distributed
