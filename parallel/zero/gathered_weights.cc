#include "parallel/zero/gathered_weights.h"

#include <algorithm>

#include "distributed/buckets.h"
#include "distributed/stream.h"
#include "ops/state/split_weights.h"

namespace lockstep {

using distributed::SpanOf;
using distributed::Stream;

GatheredWeights::~GatheredWeights() {
  try {
    Release();
  } catch (...) {
    Stream::Abandon();  // The next collective reports what is wrong.
  }
}

void GatheredWeights::Start(const Visit& visit, Block& block) {
  std::vector<distributed::Span> shards;
  std::vector<distributed::Span> wholes;
  for (const auto& [weak, type] : visit.weights) {
    const std::shared_ptr<Parameter> parameter = weak.lock();
    if (!parameter) continue;
    const Tensor whole = NewTensor(type);
    block.weights[weak] = {whole, parameter->shard, WriteCount(parameter->shard)};
    shards.push_back(SpanOf(ArrayOf(parameter->shard)));
    wholes.push_back(SpanOf(ArrayOf(whole)));
  }
  distributed::AllGather(shards, wholes, block.key.first);
}

void GatheredWeights::Drop(Block& block) {
  for (const auto& [weak, gathered] : block.weights) Stream::WaitFor(DataOf(gathered.whole));
  block = {};
}

void GatheredWeights::Release() {
  Drop(current_);
  Drop(ahead_);
}

void GatheredWeights::Enter(const Key& key) {
  if (!current_.key.first.empty()) history_[current_.key].next = key;
  if (current_.key.first != key.first) {
    Drop(current_);
    if (ahead_.key == key) {
      std::swap(current_, ahead_);
    } else {
      current_.key = key;
      Start(history_[key], current_);
    }
  }
  current_.key = key;
  const Key next = history_[key].next;
  if (next == ahead_.key) return;
  Drop(ahead_);
  if (next.first.empty() || next.first == key.first) return;
  ahead_.key = next;
  Start(history_[next], ahead_);
}

Tensor GatheredWeights::Whole(const Tensor& split) {
  const std::shared_ptr<Parameter>& parameter = split.impl().storage->parameter;
  const Key key{parameter->name.empty() ? "unnamed" : BlockOf(parameter->name), Context().role};
  if (key != current_.key) Enter(key);
  auto& known = history_[key].weights;
  if (std::ranges::none_of(known,
                           [&](const auto& entry) { return entry.first.lock() == parameter; })) {
    known.emplace_back(parameter, split.type());
  }
  const auto found = current_.weights.find(parameter);
  if (found != current_.weights.end()) Stream::WaitFor(DataOf(found->second.whole));
  if (found == current_.weights.end() || found->second.writes != WriteCount(parameter->shard)) {
    Start({{{parameter, split.type()}}}, current_);
  }
  const Tensor& whole = current_.weights.at(parameter).whole;
  Stream::WaitFor(DataOf(whole));
  return ViewOf(whole, split.type());
}

}  // namespace lockstep
