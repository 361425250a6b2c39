// A Parameter: all that the framework knows of a weight, apart from its bytes. The other tensors
// that outlive a step, such as an optimizer's moments, have one too, for their name and placement.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "ops/core/storage.h"
#include "ops/state/weight_placement.h"

namespace lockstep {

class Reducer;
struct EncodedForm;
struct Origin;

// What a tensor that outlives a step is for.
enum class StateKind : uint8_t { kConstant, kParameter, kOptimizer, kGradient, kCopy };

// The ZeRO stage of a tensor that is not data-parallel. A bare "stage" is always a pipeline's.
inline constexpr int kNotParallel = -1;

// Gives eager ops the whole of a weight that ZeRO has split.
class WeightSource {
 public:
  virtual ~WeightSource() = default;
  virtual Tensor Whole(const Tensor& split) = 0;
};

// Where a weight's gradients add up. The code that fills it is in ops/sums/.
struct Accumulator {
  Tensor sum;  // These two are a kernels::SummedGradient.
  Tensor status;
  int64_t terms = 0;                 // Contributions since it was cleared.
  bool reduced = false;              // It holds all ranks' contributions.
  std::set<int> stages;              // The pipeline stages that contribute.
  std::shared_ptr<Reducer> reducer;  // Sums it over the data-parallel ranks. Null in a trace.
};

// Which of its layer's experts a weight belongs to.
struct ExpertIndex {
  int64_t index;
  int64_t count;
};

// A run of the elements of a larger tensor, in which a file may hold a weight.
struct FilePiece {
  std::string name;
  Shape whole;
  int64_t start;
  bool is_saved;  // Otherwise files are only read so.
};

struct Parameter {
  bool is_split() const { return shard.defined(); }

  // False for a weight of another pipeline stage, and in a dry run.
  bool has_values() const { return absent == nullptr; }

  // The data-parallel ranks that hold the same elements as this one.
  distributed::Axis CopiesAxis() const;

  std::string name;
  StateKind kind = StateKind::kConstant;

  // Of a linear layer's weight: the axis that its product sums over.
  std::optional<int> input_axis;

  std::optional<ExpertIndex> expert;
  std::optional<FilePiece> piece;

  // Set if its memory is not that of its type: see encoded_weight.h.
  std::shared_ptr<const EncodedForm> encoded;
  std::shared_ptr<const Origin> origin;  // See origin.h.

  // What this rank has of it. A split tensor keeps its full type, and only `shard` has memory.
  WeightPlacement placement;
  int zero_stage = kNotParallel;  // Of a weight, its copy and its gradient sum.
  Tensor shard;
  std::shared_ptr<WeightSource> source;
  const char* absent = nullptr;  // See DropValues.

  // Where it lives once it is offloaded. A weight may wait for its 16-bit copy before it moves.
  std::shared_ptr<OffloadSpace> offload_space;

  // The 16-bit copy, and the weight's WriteCount when that was made: see weight_copy.h.
  Tensor copy;
  int64_t copied_version = -1;

  Accumulator gradient;  // In eager mode. A trace keeps its own.
};

// A named tensor that starts as `fill` says, or as zeros. Real even while tracing.
Tensor NewState(std::string name, StateKind kind, TensorType type, Storage::Fill fill = nullptr);

// That of the tensor, or of what it is a view of. An empty one if it has none.
const Parameter& ParameterOf(const Tensor& tensor);

// The same, but a tensor that has none gets one. Throws for a traced tensor.
Parameter& MutableParameterOf(const Tensor& tensor);

// The shard of a split tensor, and any other tensor itself.
Tensor HeldPart(const Tensor& tensor);

// Its type before the tensor ranks divided it.
TensorType WholeType(const Tensor& tensor);

// Where a saved file has its elements. That is a tensor of its own, unless it is saved as a piece.
FilePiece PlaceInFile(const Tensor& tensor);

// True if this rank has all of its elements.
bool IsWhole(const Tensor& tensor);

// How often it, or its shard, has been written. Zero for a traced tensor.
int64_t WriteCount(const Tensor& tensor);

// Keeps only this rank's ZeRO shard of the elements, if it has not already.
void KeepOwnShard(const Tensor& tensor);

// Frees its memory for good. It can still be placed and traced, but reading it throws an error of
// its name and `why`, which is a literal.
void DropValues(const Tensor& tensor, const char* why);

// Moves it to its offload_space: now, or if it has no memory yet, when it gets some.
void Offload(const Tensor& tensor);
bool IsOffloaded(const Tensor& tensor);

}  // namespace lockstep
