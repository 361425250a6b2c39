#include "data/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "core/text.h"

namespace lockstep::jinja {
namespace {

// The operators that group from the left, the weakest first. `not` and the comparisons rank after
// "and".
constexpr std::array<std::string_view, 4> kRanks[] = {
    {"or"}, {"and"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
constexpr size_t kAndRank = 1;

}  // namespace

bool ExpressionParser::Sees(std::string_view text, size_t ahead) const {
  const Token& token = tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  return (token.type == Token::kSymbol || token.type == Token::kName) && token.text == text;
}

bool ExpressionParser::Skip(std::string_view text) {
  if (!Sees(text)) return false;
  Take();
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Skip(text)) FailExpecting(absl::StrCat("'", text, "'"));
}

const Token& ExpressionParser::Take() { return tokens_[next().type == Token::kEnd ? at_ : at_++]; }

TemplateValue ExpressionParser::TakeName() {
  if (next().type != Token::kName) FailExpecting("a name");
  return Take().text;
}

void ExpressionParser::FailExpecting(std::string_view expected) const {
  Require(next().type != Token::kEnd, "expected ", expected, ", but the template ends");
  Fail("expected ", expected, ", but found '", Shortened(next().text), "'");
}

void ExpressionParser::AddPart(SyntaxNode& node, SyntaxNode part) {
  Require(part.height < kMaxTreeHeight, "the template nests deeper than ", kMaxTreeHeight,
          " levels");
  node.height = std::max(node.height, part.height + 1);
  node.parts.push_back(std::move(part));
}

SyntaxNode ExpressionParser::Expressions(bool with_choice) {
  const auto read = [&] { return with_choice ? Expression() : Chain(0); };
  SyntaxNode first = read();
  if (!Sees(",")) return first;
  SyntaxNode tuple = Make(Syntax::kTuple, {}, std::move(first));
  while (Skip(",") && !Sees(")") && !Sees("}}") && !Sees("%}")) AddPart(tuple, read());
  return tuple;
}

SyntaxNode ExpressionParser::Expression() {
  const NestingScope level(depth_, kMaxNesting);
  SyntaxNode node = Chain(0);
  while (Skip("if")) {
    SyntaxNode condition = Chain(0);
    SyntaxNode otherwise = Skip("else") ? Expression() : SyntaxNode();
    node = Make(Syntax::kChoice, {}, std::move(node), std::move(condition), std::move(otherwise));
  }
  return node;
}

SyntaxNode ExpressionParser::Chain(size_t rank) {
  if (rank == std::size(kRanks)) return Unary(true);
  const auto operand = [&] { return rank == kAndRank ? Negation() : Chain(rank + 1); };
  const Syntax syntax =
      rank > kAndRank ? Syntax::kArithmetic : (rank == kAndRank ? Syntax::kAnd : Syntax::kOr);
  SyntaxNode node = operand();
  while (std::ranges::any_of(kRanks[rank], [&](std::string_view op) { return Sees(op); })) {
    node = Make(syntax, Take().text, std::move(node));
    AddPart(node, operand());
  }
  return node;
}

SyntaxNode ExpressionParser::Negation() {
  if (!Skip("not")) return Comparison();
  const NestingScope level(depth_, kMaxNesting);
  return Make(Syntax::kNot, {}, Negation());
}

SyntaxNode ExpressionParser::Comparison() {
  constexpr std::string_view kOperators[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
  SyntaxNode node = Make(Syntax::kComparison, {}, Chain(kAndRank + 1));
  while (true) {
    const bool negated = Sees("in", 1) && Skip("not");
    if (std::ranges::none_of(kOperators, [&](std::string_view op) { return Sees(op); })) break;
    const std::string op = (negated ? "not " : "") + Take().text;
    AddPart(node, Make(Syntax::kNamed, op, Chain(kAndRank + 1)));
  }
  if (node.parts.size() == 1) return std::move(node.parts[0]);
  return node;
}

SyntaxNode ExpressionParser::Unary(bool with_filters) {
  SyntaxNode node;
  if (Sees("-") || Sees("+")) {
    const NestingScope level(depth_, kMaxNesting);
    const int factor = Take().text == "-" ? -1 : 1;
    node = Make(Syntax::kSign, factor, Unary(false));
  } else {
    node = Primary();
  }
  node = Postfix(std::move(node));
  while (with_filters && (Sees("|") || Sees("is")))
    node = Take().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
  return node;
}

SyntaxNode ExpressionParser::Primary() {
  if (Skip("true") || Skip("True")) return Make(Syntax::kConstant, true);
  if (Skip("false") || Skip("False")) return Make(Syntax::kConstant, false);
  if (Skip("none") || Skip("None")) return Make(Syntax::kConstant, TemplateValue::None());
  if (next().type == Token::kName) return Make(Syntax::kVariable, TakeName());
  if (next().type == Token::kString) {
    std::string text;
    while (next().type == Token::kString) text += Take().text;
    return Make(Syntax::kConstant, std::move(text));
  }
  if (int64_t integer = 0; next().type == Token::kInteger) {
    Require(absl::SimpleAtoi(Take().text, &integer), "an integer beyond 64 bits is not supported");
    return Make(Syntax::kConstant, integer);
  }
  if (double number = 0; next().type == Token::kFloat && absl::SimpleAtod(Take().text, &number))
    return Make(Syntax::kConstant, number);
  if (Skip("(")) {
    SyntaxNode node = Sees(")") ? Make(Syntax::kTuple, {}) : Expressions();
    Expect(")");
    return node;
  }
  if (Skip("[")) {
    SyntaxNode list = Make(Syntax::kList, {});
    ReadUntil("]", [&] { AddPart(list, Expression()); });
    return list;
  }
  if (!Skip("{")) FailExpecting("an expression");
  SyntaxNode dict = Make(Syntax::kDict, {});
  ReadUntil("}", [&] {
    AddPart(dict, Expression());
    Expect(":");
    AddPart(dict, Expression());
  });
  return dict;
}

SyntaxNode ExpressionParser::Postfix(SyntaxNode node) {
  while (true) {
    if (Skip(".")) {
      node = next().type == Token::kInteger ? Make(Syntax::kItem, {}, std::move(node), Primary())
                                            : Make(Syntax::kAttribute, TakeName(), std::move(node));
    } else if (Skip("[")) {
      node = Subscript(std::move(node));
      Expect("]");
    } else if (Sees("(")) {
      node = Make(Syntax::kCall, {}, std::move(node));
      AddArguments(node);
    } else {
      return node;
    }
  }
}

SyntaxNode ExpressionParser::Subscript(SyntaxNode object) {
  const auto bound = [&] {
    return Sees(":") || Sees("]") ? Make(Syntax::kConstant, TemplateValue::None()) : Expression();
  };
  SyntaxNode start = Sees(":") ? bound() : Expression();
  if (!Skip(":")) return Make(Syntax::kItem, {}, std::move(object), std::move(start));
  SyntaxNode stop = bound();
  Skip(":");
  return Make(Syntax::kSlice, {}, std::move(object), std::move(start), std::move(stop), bound());
}

SyntaxNode ExpressionParser::Filter(SyntaxNode input) {
  SyntaxNode node = Make(Syntax::kFilter, TakeName(), std::move(input));
  if (Sees("(")) AddArguments(node);
  return node;
}

SyntaxNode ExpressionParser::Test(SyntaxNode input) {
  const bool negated = Skip("not");
  SyntaxNode node = Make(Syntax::kTest, TakeName(), std::move(input));
  if (Sees("(")) {
    AddArguments(node);
  } else if (next().type == Token::kSymbol ? Sees("[") || Sees("{")
                                           : !Sees("else") && !Sees("or") && !Sees("and")) {
    AddPart(node, Postfix(Primary()));  // One argument needs no brackets.
  }
  if (negated) return Make(Syntax::kNot, {}, std::move(node));
  return node;
}

void ExpressionParser::AddArguments(SyntaxNode& call) {
  Expect("(");
  ReadUntil(")", [&] {
    const bool spreads = Sees("*") || Sees("**");
    if (!spreads && !Sees("=", 1)) return AddPart(call, Expression());
    const TemplateValue name = spreads ? TemplateValue(Take().text) : TakeName();
    if (!spreads) Take();
    AddPart(call, Make(spreads ? Syntax::kSpread : Syntax::kNamed, name, Expression()));
  });
}

}  // namespace lockstep::jinja
