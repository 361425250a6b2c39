// Applies chat templates for compare_chat_templates.py: `chat_probe TOKENIZER_FOLDER`.
//
// Each line of the input is a JSON object. One with "template" chooses that for the lines after it.
// Any other is a conversation, and gets a line of output: its "text", or with "encode" its "ids"
// and which are "counted", or else an "error".
#include <iostream>

#include "core/status.h"
#include "data/chat/chat_template.h"
#include "io/file.h"

namespace lockstep {
namespace {

Json Answer(const ChatTemplate& chat, const Json& request) {
  const Conversation conversation{request["messages"], request["tools"], request["kwargs"]};
  if (!request.Bool("encode", false))
    return Json::Object{{"text", chat.Render(conversation, request.Bool("prompt", false))}};
  const auto list = [](const auto& items) { return Json::Array(items.begin(), items.end()); };
  const ChatEncoding encoding = chat.Encode(conversation);
  return Json::Object{{"ids", list(encoding.ids)},
                      {"counted", list(encoding.counted)},
                      {"ends", list(chat.EndOfTurnIds())}};
}

void Serve(const std::string& folder) {
  const Tokenizer tokenizer = Tokenizer::Load([&](const std::string& name) {
                                const std::string path = JoinPath(folder, name);
                                return IsFile(path) ? std::optional(path) : std::nullopt;
                              }).value();
  const auto open = [](const Tokenizer& from) { return ChatTemplate::Of(from).value(); };
  absl::StatusOr<ChatTemplate> chat;
  if (ChatTemplate::SourceOf(tokenizer)) chat = open(tokenizer);
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::Parse(line);
    if (request.Has("template")) {
      chat = CatchErrors(
          [&] { return open(tokenizer.WithChatTemplate(request["template"].AsString())); });
      continue;
    }
    const absl::StatusOr<Json> answer =
        chat.ok() ? CatchErrors([&] { return Answer(*chat, request); }) : chat.status();
    std::cout << answer.value_or(Json::Object{{"error", answer.status().message()}}).ToString()
              << "\n";
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  lockstep::Serve(argv[1]);
}
