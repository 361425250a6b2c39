#include "data/chat/answers.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "data/chat/jinja/strings.h"

namespace lockstep::chat {
namespace {

using jinja::Search;
using jinja::Strip;
using jinja::TemplateValue;

constexpr size_t kNowhere = std::string_view::npos;
constexpr char kAdvice[] = "; mark the answers in the template with {% generation %}";

struct Turn {
  size_t message;
  TextSpan span;
};

// A message's member if that is a string, and otherwise empty.
std::string_view TextIn(const TemplateValue& message, const char* key) {
  const TemplateValue* value = message.is(jinja::Kind::kDict) ? message.Find(key) : nullptr;
  return value != nullptr && value->is(jinja::Kind::kString) ? std::string_view(value->text()) : "";
}

std::string_view Part(std::string_view text, size_t begin, size_t end) {
  return text.substr(begin, end - begin);
}

// False unless each turn has one pass that wrote something.
bool PlaceByPasses(const jinja::Rendering& whole, std::vector<Turn>& turns) {
  size_t count = 0;
  for (const auto& [begin, end] : whole.watched) {
    if (Strip(Part(whole.text, begin, end)).empty()) continue;
    if (count == turns.size()) return false;
    turns[count++].span = {begin, end};
  }
  return count == turns.size();
}

// The slow way: a turn is what its message adds to the text of those before it.
void PlaceByStarts(std::string_view text, const RenderStart& render, std::vector<Turn>& turns) {
  size_t done = 0;
  for (Turn& turn : turns) {
    const auto length_of = [&](size_t count) {
      const std::string start = count == 0 ? "" : render(count, false);
      Require(text.starts_with(start) && start.size() >= done, "cannot tell which text is message ",
              turn.message + 1, ": the template neither writes it in a pass of a loop, nor keeps ",
              "the text of earlier messages as later ones are added", kAdvice);
      return done = start.size();
    };
    turn.span.begin = length_of(turn.message);
    turn.span.end = length_of(turn.message + 1);
  }
}

// Some templates look ahead, and write a tool's result as a part of the turn that called it.
void RequireOthersOutside(const TemplateValue::Items& messages, std::string_view text,
                          const std::vector<Turn>& turns) {
  for (size_t i = 0; i < turns.size(); ++i) {
    const auto& [message, span] = turns[i];
    if (message + 1 == messages.size() || IsFromAssistant(messages[message + 1])) continue;
    const std::string_view gap =
        Part(text, span.end, i + 1 < turns.size() ? turns[i + 1].span.begin : text.size());
    const std::string_view next = Strip(TextIn(messages[message + 1], "content"));
    const bool is_inside = TextIn(messages[message + 1], "role") == "tool" &&
                           Search(Part(text, span.begin, span.end), next) != kNowhere &&
                           Search(gap, next) == kNowhere && Search(gap, "\\") == kNowhere;
    Require(!Strip(gap).empty() && !is_inside, "the template writes message ", message + 2,
            " within the assistant's turn, or not at all", kAdvice);
  }
}

// Where a cue may be cut, so that "<think>" and an answer such as "<table>" have nothing in common.
bool EndsWord(char c) { return absl::ascii_isspace(c) || c == '>' || c == ']' || c == ':'; }

// What the generation prompt has beyond the text before `turn`.
std::string CueOf(const Turn& turn, std::string_view text, size_t message_count,
                  const RenderStart& render) {
  const size_t count = turn.message > 0 ? turn.message : message_count;
  const std::string prompt = render(count, true);
  if (turn.message > 0 && prompt.starts_with(text.substr(0, turn.span.begin)))
    return prompt.substr(turn.span.begin);
  const std::string plain = render(count, false);
  size_t shared = absl::FindLongestCommonPrefix(prompt, plain).size();
  while (shared > 0 && shared < plain.size() && !EndsWord(prompt[shared - 1])) --shared;
  return prompt.substr(shared);
}

// A cue may open the model's reasoning, which a finished turn need not have. So the longest start
// of it counts. That is not looked for within the content, which may quote it.
size_t EndOfCue(std::string_view turn, std::string_view cue, std::string_view content) {
  for (size_t length = cue.size(); length > 0; --length) {
    if (length < cue.size() && !EndsWord(cue[length - 1])) continue;
    const size_t at = Search(turn, cue.substr(0, length));
    if (at == 0) return length;
    if (at != kNowhere && !Strip(cue.substr(0, length)).empty() && at < Search(turn, content, true))
      return at + length;
  }
  return 0;
}

}  // namespace

bool IsFromAssistant(const TemplateValue& message) {
  return TextIn(message, "role") == "assistant";
}

std::vector<TextSpan> FindAnswers(const TemplateValue::Items& messages,
                                  const jinja::Rendering& whole, const RenderStart& render) {
  std::vector<Turn> turns;
  for (size_t i = 0; i < messages.size(); ++i) {
    if (IsFromAssistant(messages[i])) turns.push_back({i});
  }
  if (turns.empty()) return {};
  if (!PlaceByPasses(whole, turns)) PlaceByStarts(whole.text, render, turns);
  RequireOthersOutside(messages, whole.text, turns);

  // A template may refuse a prompt that has no question.
  const auto asked = std::ranges::find_if(turns, [&](const Turn& turn) {
    return turn.message > 0 && TextIn(messages[turn.message - 1], "role") == "user";
  });
  const std::string cue =
      CueOf(asked == turns.end() ? turns[0] : *asked, whole.text, messages.size(), render);
  std::vector<TextSpan> answers;
  for (const auto& [message, span] : turns) {
    size_t start = span.begin + EndOfCue(Part(whole.text, span.begin, span.end), cue,
                                         Strip(TextIn(messages[message], "content")));
    if (start == span.begin && !cue.empty()) {
      // This turn has another cue or none, as after a tool's result.
      Require(message > 0, "cannot tell where the answer starts in message 1", kAdvice);
      const std::string prompt = render(message, true);
      if (whole.text.starts_with(prompt)) start = std::clamp(prompt.size(), span.begin, span.end);
    }
    answers.push_back({start, span.end});
  }
  return answers;
}

}  // namespace lockstep::chat
