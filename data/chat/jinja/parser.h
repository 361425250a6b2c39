// Turns a template's text into a tree.
#pragma once

#include <string_view>

#include "data/chat/jinja/tree.h"

namespace lockstep::jinja {

// An error names its line. Tags beyond the supported ones are refused here. Filters, tests and
// methods are refused only when a conversation reaches them.
SyntaxNode Parse(std::string_view source);

// Is there a node of this syntax in the tree, with `name` if that is given?
bool Uses(const SyntaxNode& tree, Syntax syntax, std::string_view name = "");

}  // namespace lockstep::jinja
