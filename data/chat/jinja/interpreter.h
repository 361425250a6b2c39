// Runs a parsed template, as Jinja does in the sandbox of Transformers.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "data/chat/jinja/tree.h"

namespace lockstep::jinja {

struct Rendering {
  using Span = std::pair<size_t, size_t>;  // From one byte of the text up to another.

  std::string text;

  // What the `generation` tags wrote.
  std::vector<Span> generated;

  // The line of one that ran within another, a macro or a `set` block, so that its place is
  // unknown.
  int lost_generation_line = 0;

  // What each pass of a loop wrote for an item that is watched, unless it was within such a pass.
  std::vector<Span> watched;
};

// The caller holds a StepBudget. An error names its line.
Rendering Run(const SyntaxNode& tree, const Namespace& variables,
              const std::function<bool(const TemplateValue& item)>& watches = nullptr);

}  // namespace lockstep::jinja
