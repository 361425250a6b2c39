#include "data/chat/chat_template.h"

#include <algorithm>

#include "core/status.h"
#include "core/text.h"
#include "data/chat/answers.h"
#include "data/chat/inputs.h"
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/parser.h"
#include "data/chat/jinja/strings.h"

namespace lockstep {
namespace {

constexpr char kTemplateContext[] = "the chat template";

// Finding the answers may render a conversation's start once for each turn.
constexpr int64_t kMaxStepsOfConversation = 4 * jinja::kMaxSteps;

// Renders one conversation, as often as needed.
class Renderer {
 public:
  Renderer(const jinja::SyntaxNode& tree, jinja::Namespace tokens, const Conversation& conversation)
      : tree_(tree), variables_(std::move(tokens)) {
    const jinja::StepBudget budget;
    chat::AddVariables(conversation, variables_);
    messages_ = variables_["messages"];
  }

  const jinja::TemplateValue::Items& messages() const { return messages_.items(); }

  jinja::Rendering Run(size_t count, bool add_generation_prompt) {
    Require(spent_ <= kMaxStepsOfConversation, "finding the assistant's turns takes more than ",
            kMaxStepsOfConversation, " steps; mark them in the template with {% generation %}");
    const jinja::StepBudget budget;
    variables_["messages"] = jinja::TemplateValue::Items(
        messages().begin(), messages().begin() + static_cast<int64_t>(count));
    variables_["add_generation_prompt"] = add_generation_prompt;
    jinja::Rendering rendering = WithContext(
        kTemplateContext, [&] { return jinja::Run(tree_, variables_, chat::IsFromAssistant); });
    spent_ += budget.spent();
    return rendering;
  }

 private:
  const jinja::SyntaxNode& tree_;
  jinja::Namespace variables_;
  jinja::TemplateValue messages_;
  int64_t spent_ = 0;
};

constexpr char kProbeAnswer[] = "Fine";

// Shows what a template does with an answer. The question comes again if `goes_on`.
Conversation Probe(bool goes_on) {
  const Json question = Json::Object{{"role", "user"}, {"content", "Well?"}};
  Json messages =
      Json::Array{question, Json::Object{{"role", "assistant"}, {"content", kProbeAnswer}}};
  if (goes_on) messages.Append(question);
  return {messages};
}

}  // namespace

struct ChatTemplate::Parts {
  struct Variant {
    explicit Variant(const std::string& source)
        : tree(WithContext(kTemplateContext, [&] { return jinja::Parse(source); })),
          has_marks(jinja::Uses(tree, jinja::Syntax::kGeneration)),
          reads_tools(jinja::Uses(tree, jinja::Syntax::kVariable, "tools")) {}

    jinja::SyntaxNode tree;
    bool has_marks;
    bool reads_tools;
  };

  const Variant& VariantFor(const Conversation& conversation) const {
    if (conversation.tools.is_null() || !for_tools) return usual;
    OrThrow(for_tools->status());
    return **for_tools;
  }

  std::string Render(const Conversation& conversation, bool add_generation_prompt) const {
    Renderer renderer(VariantFor(conversation).tree, tokens, conversation);
    return renderer.Run(renderer.messages().size(), add_generation_prompt).text;
  }

  // The token that comes straight after an answer, unless that is ordinary text. In some templates
  // it is the one that starts the next turn.
  std::optional<int32_t> FindEndOfTurn() const {
    for (const bool goes_on : {false, true}) {
      // A template that refuses the probe says why when it is given a real conversation.
      const std::string text =
          CatchErrors([&] { return Render(Probe(goes_on), false); }).value_or("");
      const size_t at = text.rfind(kProbeAnswer);
      if (at == std::string::npos) break;
      const Tokenizer::Ids after = tokenizer.Encode(
          jinja::Strip(std::string_view(text).substr(at + std::size(kProbeAnswer) - 1)), true);
      if (!after.empty() && tokenizer.IsAdded(after[0])) return after[0];
    }
    return std::nullopt;
  }

  // A turn that has no end of its own is ended by the token that follows it. So is the last one, if
  // only the end token does.
  void CountEndsOfTurns(ChatEncoding& encoding) const {
    const auto& [ids, counted] = encoding;
    const auto is_end = [&](int32_t id) { return id == end_of_turn || tokenizer.IsSpecial(id); };
    bool ended = false;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (counted[i]) {
        ended = is_end(ids[i]) || (ended && jinja::Strip(tokenizer.Decode({&ids[i], 1})).empty());
      } else if (i > 0 && counted[i - 1]) {
        const bool ends_all = i + 1 == ids.size() && ids[i] == tokenizer.SpecialId("eos_token");
        encoding.counted[i] = ends_all || (!ended && is_end(ids[i]));
        ended = false;
        ++i;
      }
    }
  }

  void RequireHonoured(const Conversation& conversation) const {
    const Json& tools = conversation.tools;
    Require(tools.is_null() || tools == Json(Json::Array()) || VariantFor(conversation).reads_tools,
            "the chat template has no place for \"tools\"; remove them, or give another with "
            "--chat_template_path");
    if (!sanitizes) return;
    // Transformers would split a special token in the conversation like other text.
    const Json all = Json::Array{conversation.messages, conversation.tools, conversation.kwargs};
    for (const int32_t id : tokenizer.Encode(all.ToString())) {
      if (!tokenizer.IsSpecial(id)) continue;
      Fail("the conversation holds the special token '", Shortened(tokenizer.Token(id)),
           "', which is not supported with \"sanitize_control_tokens\" in tokenizer_config.json");
    }
  }

  Tokenizer tokenizer;
  Variant usual;
  std::optional<absl::StatusOr<Variant>> for_tools;  // Its faults concern only rows with tools.
  jinja::Namespace tokens;
  bool sanitizes = false;
  std::optional<int32_t> end_of_turn;
};

std::optional<std::string> ChatTemplate::SourceOf(const Tokenizer& tokenizer) {
  const std::map<std::string, std::string> sources = chat::SourcesOf(tokenizer);
  if (sources.empty()) return std::nullopt;
  Require(sources.contains("default"),
          "none of the chat templates in tokenizer_config.json has the name \"default\"");
  return sources.at("default");
}

std::optional<std::string> ChatTemplate::ToolSourceOf(const Tokenizer& tokenizer) {
  const std::map<std::string, std::string> sources = chat::SourcesOf(tokenizer);
  return sources.contains("tool_use") ? std::optional(sources.at("tool_use")) : std::nullopt;
}

std::optional<ChatTemplate> ChatTemplate::Of(const Tokenizer& tokenizer) {
  const std::optional<std::string> source = SourceOf(tokenizer);
  if (!source) return std::nullopt;
  const auto parts = std::make_shared<Parts>(Parts{tokenizer, Parts::Variant(*source)});
  if (const std::optional<std::string> for_tools = ToolSourceOf(tokenizer))
    parts->for_tools = CatchErrors([&] { return Parts::Variant(*for_tools); });
  for (const auto& [role, token] : tokenizer.NamedTokens()) parts->tokens[role] = token;
  parts->sanitizes = chat::ConfigOf(tokenizer).Bool("sanitize_control_tokens", false);
  parts->end_of_turn = parts->FindEndOfTurn();
  ChatTemplate result;
  result.parts_ = parts;
  return result;
}

std::string ChatTemplate::Render(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  return parts_->Render(conversation, add_generation_prompt);
}

Tokenizer::Ids ChatTemplate::Ids(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  parts_->RequireHonoured(conversation);
  return parts_->tokenizer.Encode(Render(conversation, add_generation_prompt));
}

ChatEncoding ChatTemplate::Encode(const Conversation& conversation) const {
  parts_->RequireHonoured(conversation);
  const Parts::Variant& variant = parts_->VariantFor(conversation);
  Renderer renderer(variant.tree, parts_->tokens, conversation);
  const jinja::Rendering whole = renderer.Run(renderer.messages().size(), false);
  Require(whole.lost_generation_line == 0, kTemplateContext, ": line ", whole.lost_generation_line,
          ": 'generation' is not supported within a macro, a 'set' block or itself");
  std::vector<TextSpan> answers;
  for (const auto& [begin, end] : whole.generated) answers.push_back({begin, end});
  if (!variant.has_marks) {
    const jinja::StepBudget budget;
    answers = chat::FindAnswers(renderer.messages(), whole, [&](size_t count, bool with_prompt) {
      return renderer.Run(count, with_prompt).text;
    });
  }
  ChatEncoding encoding;
  encoding.counted = parts_->tokenizer.EncodeAndMark(whole.text, answers, encoding.ids);
  if (!variant.has_marks) parts_->CountEndsOfTurns(encoding);
  return encoding;
}

Tokenizer::Ids ChatTemplate::EndOfTurnIds() const {
  Tokenizer::Ids ids;
  for (const auto& id : {parts_->end_of_turn, parts_->tokenizer.SpecialId("eos_token")}) {
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  }
  return ids;
}

std::vector<std::string> ChatTemplate::notes() const {
  std::vector<std::string> notes;
  const auto reads_date = [](const Parts::Variant& variant) {
    return jinja::Uses(variant.tree, jinja::Syntax::kVariable, "strftime_now");
  };
  const auto& for_tools = parts_->for_tools;
  if (reads_date(parts_->usual) || (for_tools && for_tools->ok() && reads_date(**for_tools))) {
    notes.push_back(absl::StrCat("The chat template asks for the date, and is always told ",
                                 jinja::kToday, ", so that runs repeat"));
  }
  const absl::StatusOr<ChatEncoding> probe = CatchErrors([&] { return Encode(Probe(false)); });
  if (!probe.ok()) return notes;
  const Tokenizer::Ids ends = EndOfTurnIds();
  for (size_t i = 0; i < probe->ids.size(); ++i) {
    if (probe->counted[i] && std::ranges::count(ends, probe->ids[i]) != 0) return notes;
  }
  notes.emplace_back(
      "The chat template counts no special token at the end of the last answer, so a model may not "
      "learn to stop");
  return notes;
}

}  // namespace lockstep
