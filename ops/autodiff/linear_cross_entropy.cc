// Each chunk has a cross-entropy of its own, in which another chunk's label is foreign. A few
// numbers for each token and chunk then give the whole loss, and tensor ranks exchange only those.
// No chunk crosses a leaf (ops/placement/leaves.h), so all degrees have the same chunks.
#include "ops/autodiff/linear_cross_entropy.h"

#include <algorithm>

#include "ops/autodiff/rule.h"
#include "ops/core/infer.h"
#include "ops/core/runtime.h"
#include "ops/math/linear_part.h"
#include "ops/placement/leaves.h"
#include "ops/placement/redistribute.h"
#include "ops/scopes.h"
#include "ops/state/parameter.h"

namespace lockstep {
namespace {

using distributed::Range;

// This rank's classes in chunks. All leaves have equally many, and so all tensor ranks.
struct Chunks {
  Chunks(const Tensor& weight, int64_t size) : shard(FindShard(weight)) {
    const int64_t own = weight.dim(0).value();
    int64_t least = own;  // Of any rank.
    if (shard != nullptr) {
      Require(shard->axis == 0 && shard->sections == 1,
              "an output layer can be sharded only along its vocabulary");
      first_class = shard->OwnUnits().start * shard->unit.value();
      least = shard->units / shard->ranks.size() * shard->unit.value();
    }
    vocabulary = WholeShape(weight)[0].value();
    Extents ends = OwnLeafEnds(weight, 0);
    const std::optional<AxisLeaves>& leaves = ParameterOf(weight).placement.leaves;
    const bool in_tree = leaves && !ends.empty() && leaves->sections == 1;
    ranks_sum_gradient = in_tree && shard != nullptr;
    if (in_tree) least = leaves->Start(1);
    if (!in_tree) ends = {own};
    // Each leaf would otherwise end in a few classes that cost a chunk.
    const int64_t slack = in_tree ? size / 8 : 0;
    const int64_t count = least > slack ? CeilDiv(least - slack, size) : 1;
    int64_t start = 0;
    for (const int64_t end : ends) {
      for (int64_t i = 0; i < count; ++i, start = parts.back().end())
        parts.push_back({start, i + 1 < count ? size : end - start});
    }
    // A GPU's products want rows of whole packs, so the last few classes of an odd vocabulary go
    // apart.
    constexpr int64_t kPack = 8;
    if (const int64_t even = least / kPack * kPack;
        TargetsGpu() && even > parts.back().start && even < least) {
      parts.back().count = even - parts.back().start;
      parts.push_back({even, own - even});
    }
    in_leaf = parts.size() / ends.size();
  }

  // i64 [chunks]: each one's first class.
  Tensor Firsts() const {
    std::vector<int64_t> firsts;
    for (const Range& part : parts) firsts.push_back(first_class + part.start);
    return Tensor::FromInts({std::ssize(firsts)}, firsts);
  }

  // bool [tokens, chunks], for labels [tokens, 1]. The outermost chunks also take the labels that
  // are out of range, so that their kernels refuse them.
  Tensor Contain(const Tensor& labels) const {
    const Tensor inside = Minimum(Maximum(labels, 0), static_cast<double>(vocabulary - 1));
    std::vector<int64_t> ends;
    for (const Range& part : parts) ends.push_back(first_class + part.end());
    return Where(Less(inside, Firsts()), 0,
                 Less(inside, Tensor::FromInts({std::ssize(ends)}, ends)));
  }

  // [tokens, this rank's chunks, ...] to [tokens, all ranks' chunks, ...].
  Tensor OfAllRanks(const Tensor& own) const {
    if (shard == nullptr) return own;
    return SumOverTensorRanks(
        PadShard(own, {.axis = 1, .units = shard->ranks.size(), .unit = std::ssize(parts)}));
  }

  const Shard* shard;
  int64_t first_class = 0;
  int64_t vocabulary;
  std::vector<Range> parts;
  size_t in_leaf;           // The chunks of one leaf.
  bool ranks_sum_gradient;  // That of the input, which otherwise goes through CopyToTensorRanks.
};

// Gives a chunk's logits, alike in both passes.
struct ChunkLogits {
  // `operands` are x as [tokens, 1, width], the weight and the bias.
  Tensor operator()(const Tensors& operands, Range part) const {
    const ScopedValue casts(Context().autocast, nullptr);
    // A program for inference has the weight in panels, and a part must begin with one.
    const int64_t before = aligns ? part.start % kernels::MatMulSizes::kPanel : 0;
    Tensor logits = LinearPart(operands[0], operands[1], operands[2],
                               {part.start - before, before + part.count});
    if (before > 0) logits = Slice(logits, -1, before, before + part.count);
    if (cap) {
      const ScopedValue listed(Context().autocast, autocast);
      logits = Tanh(logits / *cap) * *cap;
    }
    return autocast ? autocast->CastInputs(FindOp("cross_entropy"), {logits})[0] : logits;
  }

  std::optional<double> cap;
  std::shared_ptr<const CastPolicy> autocast;
  bool aligns;
};

// What is known of each token, for one chunk or for several along axis 1.
struct ChunkScores {
  Tensor loss;     // [tokens, chunks]. Zero where the label is foreign.
  Tensor log_sum;  // [tokens, chunks, 2], as cross_entropy gives it.
  Tensor best;     // i64 [tokens, chunks]: the likeliest class within the chunk, if it is wanted.
  Tensor top;      // That class's logit.
};

ChunkScores ScoreChunk(const Tensor& logits, const Tensor& labels, bool predicts) {
  const Tensors own = ApplyAll(FindOp("cross_entropy"), {logits, labels});
  if (!predicts) return {own[0], own[1]};
  const Tensor best = ArgMax(logits);
  return {own[0], own[1], best, Reshape(Gather(logits, -1, Unsqueeze(best, -1)), best.shape())};
}

// The scores of the whole vocabulary, as if it were one chunk.
ChunkScores JoinChunks(const Chunks& chunks, const std::vector<ChunkScores>& scores,
                       const Tensor& has_label) {
  if (scores.size() == 1 && chunks.shard == nullptr) return scores[0];
  const auto all = [&](Tensor ChunkScores::* field) {
    Tensors parts;
    for (const ChunkScores& one : scores) parts.push_back(one.*field);
    return Concat(parts, 1);
  };
  const auto column = [](const Tensor& x) { return Unsqueeze(Cast(x, DType::kF32), -1); };
  const bool predicts = scores[0].best.defined();
  Tensors own = {column(all(&ChunkScores::loss)), column(has_label), all(&ChunkScores::log_sum)};
  // fp32 holds each index of a vocabulary exactly.
  if (predicts)
    own.insert(own.end(),
               {column(all(&ChunkScores::best) + chunks.Firsts()), column(all(&ChunkScores::top))});
  Tensors fields = Split(chunks.OfAllRanks(Concat(own, -1)), -1, Shape(predicts ? 6 : 4, 1));
  for (Tensor& field : fields) field = Reshape(field, {field.dim(0), field.dim(1)});

  // A log-sum is a shift and a rest.
  const Tensor& shifts = fields[2];
  const Tensor& rests = fields[3];
  const Tensor shift = Max(shifts, {1}, /*keep_dims=*/true);
  const Tensor rest = Log(Sum(Exp(shifts - shift + rests), {1}, /*keep_dims=*/true));
  const Tensor losses = fields[0] + ((shift - shifts) + (rest - rests));
  ChunkScores whole{Sum(Where(Equal(fields[1], 0), 0, losses), {1}, /*keep_dims=*/true),
                    Unsqueeze(Concat({shift, rest}, 1), 1)};
  if (predicts)
    whole.best = Cast(Gather(fields[4], 1, Unsqueeze(ArgMax(fields[5]), 1)), DType::kI64);
  return whole;
}

// Under a frozen layer only `x` has a gradient, and each token's is a multiple of its own loss's.
// So the forward pass can compute it while it has the logits, and then needs them only once.
// Each leaf has one of these.
class EarlyGradient {
 public:
  // A chunk knows only its own softmax. Its term is weighted by its share of the whole one.
  void Add(const Tensor& logits, const Tensor& labels, const Tensor& log_sum,
           const Tensors& operands, Range part) {
    const Tensor dy = Apply(FindOp("cross_entropy_grad"),
                            {Full(labels.shape(), kScale), logits, labels, log_sum});
    const Tensor term = LinearPartGrad(Cast(dy, operands[0].dtype()), operands[1], part);
    const Tensor& own = logs_.emplace_back(Sum(log_sum, {2}, /*keep_dims=*/true));
    const Tensor top = sum_.defined() ? Maximum(top_, own) : own;
    sum_ = sum_.defined() ? sum_ * Exp(top_ - top) + term * Exp(own - top) : term;
    top_ = top;
  }

  // f32 [tokens, 1, width]: the leaf's part of the gradient of each token's loss. `has_label` has
  // its chunks, and `rows` the weight's row for each label that is in one of them.
  Tensor Finish(const Tensor& whole_log, const Tensor& has_label, const Tensor& rows) const {
    // The weighting also shrank the label's row, which belongs in the gradient once.
    const Tensor lost = Where(Unsqueeze(has_label, -1), 1 - Exp(Concat(logs_, 1) - whole_log), 0);
    return sum_ * (Exp(top_ - whole_log) / kScale) - rows * Sum(lost, {1}, /*keep_dims=*/true);
  }

 private:
  static constexpr double kScale = 1024;  // Keeps small probabilities within fp16's range.

  Tensors logs_;  // [tokens, 1, 1]: the log of each chunk's sum of exponentials.
  Tensor top_;    // The largest of those.
  Tensor sum_;    // Of the chunks' terms, each times e^(its log - top_).
};

Tensor JoinEarlyGradients(std::vector<EarlyGradient> leaves, const Tensor& log_sum,
                          const Tensor& labels, const Tensor& has_label, const Chunks& chunks,
                          const Tensor& weight) {
  const Tensor whole_log = Sum(log_sum, {2}, /*keep_dims=*/true);
  const Tensor ids = Minimum(Maximum(labels - static_cast<double>(chunks.first_class), 0),
                             static_cast<double>(chunks.parts.back().end() - 1));
  const Tensor rows = Cast(Embedding(weight, ids), DType::kF32);
  const Tensors has =
      Split(has_label, 1, Shape(leaves.size(), static_cast<int64_t>(chunks.in_leaf)));
  TreeSum sum;
  for (; !leaves.empty(); leaves.pop_back())
    sum.Add(leaves.back().Finish(whole_log, has[leaves.size() - 1], rows));
  return chunks.ranks_sum_gradient ? SumOverTensorRanks(sum.Total()) : sum.Total();
}

Tensors ScaleEarlyGradient(const Node& node, const Tensors& gradients, AddDirectly /*add*/) {
  return {node.saved[0].Get() * Unsqueeze(gradients[0], -1)};
}

// The backward pass. It goes from the last chunk to the first, so the kept logits are freed first.
struct ChunkedRule {
  // The node saves these, and then each chunk's labels and, if they are kept, its logits.
  enum Saved : uint8_t { kX, kWeight, kBias, kLogSum, kFirstChunk };

  Tensors operator()(const Node& node, const Tensors& gradients, AddDirectly add) const {
    const Attrs none;
    const Backprop b{node, none, gradients, add};
    const Tensors operands = {b.input(kX), b.input(kWeight), b.input(kBias)};
    const Tensor& x = operands[kX];
    const Tensor dloss = b.dy();
    TreeSum dx;
    Tensor of_leaf;
    Tensors dweight;
    Tensors dbias;
    for (size_t i = parts.size(); i-- > 0;) {
      const Tensor& labels = b.input(kFirstChunk + 2 * i);
      const Tensor& kept = b.input(kFirstChunk + 2 * i + 1);
      const Tensor logits = kept.defined() ? kept : logits_of(operands, parts[i]);
      Tensor dy = Apply(FindOp("cross_entropy_grad"), {dloss, logits, labels, b.input(kLogSum)});
      if (logits_of.cap) {
        const Tensor tanh = logits / *logits_of.cap;
        dy = dy * (1 - tanh * tanh);
      }
      dy = Cast(dy, x.dtype());
      if (b.needs(kX)) {
        const Tensor term = LinearPartGrad(dy, operands[kWeight], parts[i]);
        of_leaf = of_leaf.defined() ? of_leaf + term : term;
        if (i % in_leaf == 0) dx.Add(std::exchange(of_leaf, {}));
      }
      Addend addend{Addend::kProduct, {dy, x}};
      if (parts.size() > 1) addend.part = {parts[i].start, /*is_last=*/i == 0};
      if (b.needs(kWeight) && !add(kWeight, addend))
        dweight.insert(dweight.begin(), WholeOf(addend));
      if (b.needs(kBias)) dbias.insert(dbias.begin(), SumTo(dy, {parts[i].count}));
    }
    const auto joined = [](const Tensors& rows) {
      return rows.empty() ? Tensor() : (rows.size() == 1 ? rows[0] : Concat(rows, 0));
    };
    Tensors results = {{}, joined(dweight), joined(dbias)};
    if (b.needs(kX)) results[kX] = ranks_sum_gradient ? SumOverTensorRanks(dx.Total()) : dx.Total();
    return results;
  }

  std::vector<Range> parts;
  size_t in_leaf;
  bool ranks_sum_gradient;
  ChunkLogits logits_of;
};

}  // namespace

TokenScores LinearCrossEntropy(const Tensor& x, const OutputLayer& layer, const Tensor& labels,
                               const ChunkOptions& options) {
  RequireReplicated("the output layer's input", x);
  const Chunks chunks(layer.weight, options.classes);
  const ChunkLogits logits_of{
      layer.cap, Context().autocast,
      CurrentRuntime().tracing() && !NeedsNode({x, layer.weight, layer.bias})};
  const LocalScope local;
  const ScopedValue no_casts(Context().autocast, nullptr);
  const bool copies = chunks.shard != nullptr && !chunks.ranks_sum_gradient;
  Tensors operands = {Unsqueeze(copies ? CopyToTensorRanks(x) : x, 1), layer.weight, layer.bias};
  if (logits_of.autocast) operands = logits_of.autocast->CastInputs(FindOp("linear"), operands);

  const bool early = NeedsNode(operands) && !NeedsNode({layer.weight, layer.bias}) && !layer.cap &&
                     chunks.vocabulary > options.classes;
  std::vector<EarlyGradient> leaves(chunks.parts.size() / chunks.in_leaf);
  Tensors saved = operands;
  saved.resize(ChunkedRule::kFirstChunk);
  ChunkScores whole;
  {
    const NoGradScope no_grad;
    const Tensor given = Unsqueeze(labels, 1);
    const Tensor ignored = Equal(given, kIgnoreLabel);
    const Tensor has_label = Where(ignored, 0, chunks.Contain(given));
    const Tensor local_labels =
        Where(has_label, given - chunks.Firsts(), Where(ignored, given, kernels::kForeignLabel));
    const Tensors own_labels = Split(local_labels, 1, Shape(chunks.parts.size(), 1));
    std::vector<ChunkScores> scores;
    for (const Range& part : chunks.parts) {
      const Tensor logits = logits_of(operands, part);
      const Tensor& wanted = own_labels[scores.size()];
      EarlyGradient& leaf = leaves[scores.size() / chunks.in_leaf];
      scores.push_back(ScoreChunk(logits, wanted, options.predicts));
      if (early) leaf.Add(logits, wanted, scores.back().log_sum, operands, part);
      const int64_t end = chunks.parts.back().end();
      const bool keeps =
          !early && (part.end() == end ||
                     end - part.start <= std::max(options.kept_classes, options.classes));
      saved.insert(saved.end(), {wanted, keeps ? logits : Tensor()});
    }
    whole = JoinChunks(chunks, scores, has_label);
    saved[ChunkedRule::kLogSum] = whole.log_sum;
    if (early) {
      saved = {JoinEarlyGradients(std::move(leaves), whole.log_sum, given, has_label, chunks,
                                  operands[1])};
    }
  }
  if (NeedsNode(operands)) {
    const std::shared_ptr<Node> node = Connect("linear_cross_entropy", operands, {whole.loss});
    for (const Tensor& tensor : saved) node->saved.emplace_back(tensor);
    node->rule =
        early ? Node::Rule(ScaleEarlyGradient)
              : ChunkedRule{chunks.parts, chunks.in_leaf, chunks.ranks_sum_gradient, logits_of};
  }
  return {Reshape(whole.loss, labels.shape()),
          options.predicts ? Reshape(whole.best, labels.shape()) : Tensor()};
}

}  // namespace lockstep
