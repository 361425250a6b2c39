// Gathers split weights for eager ops, a block ahead, and frees each block when the next begins.
//
// It expects a block to use the weights, and to be followed by the block, that it was last time.
// All ranks have the same history, so they guess alike, and a wrong guess costs only time.
#pragma once

#include <map>
#include <string>

#include "ops/core/runtime.h"
#include "ops/state/parameter.h"

namespace lockstep {

class GatheredWeights final : public WeightSource {
 public:
  ~GatheredWeights() override;

  Tensor Whole(const Tensor& split) override;

  // At the end of a backward pass.
  void Release();

 private:
  using Key = std::pair<std::string, Role>;  // A block, and the pass that visits it.

  struct Visit {
    std::vector<std::pair<std::weak_ptr<Parameter>, TensorType>> weights;
    Key next;
  };

  struct Gathered {
    Tensor whole;
    Tensor shard;    // The transfer may outlast the weight.
    int64_t writes;  // The shard's WriteCount when it was gathered.
  };

  struct Block {
    Key key;
    std::map<std::weak_ptr<Parameter>, Gathered, std::owner_less<>> weights;
  };

  void Enter(const Key& key);
  static void Start(const Visit& visit, Block& block);
  static void Drop(Block& block);

  std::map<Key, Visit> history_;
  Block current_;
  Block ahead_;
};

}  // namespace lockstep
