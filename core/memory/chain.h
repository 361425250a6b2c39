// Frees a graph of shared nodes with a loop. If each node freed the next, a long chain would
// overflow the stack.
#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

namespace lockstep {

// For a node's destructor. Each of a node's `inputs` owns a share of the node at `target`.
template <typename Input, typename Node>
void FreeChain(std::vector<Input> inputs, std::shared_ptr<Node> Input::* target) {
  while (!inputs.empty()) {
    const std::shared_ptr<Node> node = std::move(inputs.back().*target);
    inputs.pop_back();
    if (node.use_count() != 1) continue;
    std::ranges::move(node->inputs, std::back_inserter(inputs));
    node->inputs.clear();
  }
}

}  // namespace lockstep
