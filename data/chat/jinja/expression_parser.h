// Reads Jinja's expressions from a list of tokens.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "data/chat/jinja/lexer.h"
#include "data/chat/jinja/tree.h"

namespace lockstep::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& next() const { return tokens_[at_]; }

  // `text` is a symbol or a name.
  bool Sees(std::string_view text, size_t ahead = 0) const;
  bool Skip(std::string_view text);
  void Expect(std::string_view text);
  const Token& Take();
  TemplateValue TakeName();

  // Nodes are built only by these two, which bound the height of the tree.
  static void AddPart(SyntaxNode& node, SyntaxNode part);
  template <typename... Parts>
  SyntaxNode Make(Syntax syntax, TemplateValue value, Parts... parts) const {
    SyntaxNode node{
        .syntax = syntax, .line = tokens_[at_ > 0 ? at_ - 1 : 0].line, .value = std::move(value)};
    (AddPart(node, std::move(parts)), ...);
    return node;
  }

  SyntaxNode Expression();

  // One expression, or a tuple without its brackets. Where `if` has another meaning, pass false.
  SyntaxNode Expressions(bool with_choice = true);

  // Applies the filter that comes next, whose bar is already taken.
  SyntaxNode Filter(SyntaxNode input);

 private:
  SyntaxNode Chain(size_t rank);
  SyntaxNode Negation();
  SyntaxNode Comparison();
  SyntaxNode Unary(bool with_filters);
  SyntaxNode Primary();
  SyntaxNode Postfix(SyntaxNode node);
  SyntaxNode Subscript(SyntaxNode object);
  SyntaxNode Test(SyntaxNode input);
  void AddArguments(SyntaxNode& call);
  [[noreturn]] void FailExpecting(std::string_view expected) const;

  // Calls `read` for each item of a list with commas, and takes its `end`.
  template <typename Read>
  void ReadUntil(std::string_view end, const Read& read) {
    while (!Skip(end)) {
      read();
      if (!Sees(end)) Expect(",");
    }
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace lockstep::jinja
