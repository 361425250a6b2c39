#include "trainer/commands/chat.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/strip.h"
#include "data/unicode.h"
#include "io/progress.h"
#include "trainer/commands/terminal.h"
#include "trainer/loop/writer.h"
#include "trainer/setup/setup.h"
#include "trainer/tasks/answers/conversations.h"
#include "trainer/tasks/token_rows.h"

namespace lockstep::trainer {
namespace {

class Dialogue {
 public:
  explicit Dialogue(Setup& setup)
      : options_(setup.options()),
        context_(setup.context()),
        template_(context_.RequireChatTemplate()),
        loaded_(setup.LoadModel()),
        writer_(setup, loaded_) {
    if (options_.Given("system_prompt"))
      messages_.push_back(Message("system", options_.generation.system_prompt));
    for (const std::string& note : template_.notes()) Note(note);
  }

  void Answer(std::string question, std::ostream& out) {
    messages_.push_back(Message("user", std::move(question)));
    Request request = writer_.RequestFor({}, kUsualAnswerLength);
    GenerateOptions& settings = request.options;
    const bool counts_all = settings.max_new_tokens == 0;  // By the model's max_length.
    request.prompt = PromptThatFits(counts_all ? kUsualAnswerLength : settings.max_new_tokens);
    const int64_t room = context_.limits.positions - std::ssize(request.prompt);
    std::string limit = counts_all
                            ? absl::StrCat("by the model's max_length, ", settings.max_length)
                            : absl::StrCat("by --max_new_tokens=", settings.max_new_tokens);
    if (counts_all ? settings.max_length > context_.limits.positions
                   : settings.max_new_tokens > room) {
      limit = absl::StrCat("at the last of the model's ", context_.limits.positions, " positions");
      settings.max_new_tokens = room;
      settings.min_new_tokens = std::min(settings.min_new_tokens, room);
    }
    settings.seed += answers_++;  // Or each answer would get the same draws.
    request.more_ends = AnswerEnds(context_, /*is_chat=*/true);
    std::string answer;
    const auto search = writer_.Stream(std::move(request), {}, [&](std::string_view piece) {
      StreamText(piece, out);
      answer += piece;
    });
    StreamText("\n", out);
    if (search->was_cut()) Note("The answer was cut off " + limit);
    messages_.push_back(Message("assistant", std::move(answer)));
  }

 private:
  // Forgets the earliest rounds until there is room for an answer. The system turn stays.
  Ids PromptThatFits(int64_t longest_answer) {
    const int64_t positions = context_.limits.positions;
    const int64_t room = std::clamp<int64_t>(positions / 4, 1, longest_answer);
    const int64_t first = options_.Given("system_prompt") ? 1 : 0;
    Ids ids = template_.Ids({messages_}, /*add_generation_prompt=*/true);
    int64_t forgotten = 0;
    for (; std::ssize(ids) > positions - room && std::ssize(messages_) > first + 1; ++forgotten) {
      messages_.erase(messages_.begin() + first, messages_.begin() + first + 2);
      ids = template_.Ids({messages_}, /*add_generation_prompt=*/true);
    }
    Require(std::ssize(ids) < positions, "in the chat template, this turn alone has ", ids.size(),
            " tokens, which leave no room for an answer in the model's ", positions, " positions");
    if (forgotten > 0) {
      Note(absl::StrCat("The conversation has outgrown the model's ", positions,
                        " positions, so it forgets its earliest ",
                        forgotten > 1 ? absl::StrCat(forgotten, " rounds") : "round"));
    }
    context_.CheckIds(ids);
    return ids;
  }

  const Options& options_;
  const TaskContext& context_;
  const ChatTemplate& template_;
  models::LoadedModel loaded_;
  Writer writer_;
  uint64_t answers_ = 0;
  Json::Array messages_;
};

}  // namespace

void Chat(const Options& options, std::ostream& out) {
  Setup setup(options);
  Require(setup.task().head() == models::Head::kCausalLm,
          "`chat` needs a causal language model; for an encoder-decoder, use `generate`");
  Dialogue dialogue(setup);
  const bool typed = isatty(STDIN_FILENO) != 0;
  if (typed) Note("Each line is a turn. Ctrl-D ends the conversation");
  std::string line;
  for (int64_t number = 1; out.good(); ++number) {
    if (typed) std::cerr << "\n> ";
    if (!std::getline(std::cin, line)) break;
    // What an editor on Windows adds to a file of questions.
    const std::string_view turn = absl::StripSuffix(absl::StripPrefix(line, "\xef\xbb\xbf"), "\r");
    if (StripWhitespace(turn).empty()) continue;
    WithContext(Location("standard input", number), [&] {
      Require(FindInvalidUtf8(turn) == std::string_view::npos, "the text is not UTF-8");
      dialogue.Answer(std::string(turn), out);
    });
  }
  if (typed) std::cerr << '\n';
}

}  // namespace lockstep::trainer
